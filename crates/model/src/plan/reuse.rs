//! A path keeps its data, whichever setting makes it writable.

use super::{Plan, VolumeKind};

/// The kinds whose names go on with a service and a path.
const BY_PATH: [VolumeKind; 3] = [VolumeKind::Persist, VolumeKind::Writable, VolumeKind::ImageHome];

impl Plan {
    /// Gives each path the first of the `existing` volumes that was made for it. The first release
    /// made one for each version of an image, and put that version at the end of its name.
    pub fn reuse(&mut self, existing: &[&str]) {
        for volume in self.volumes.iter_mut().filter(|volume| BY_PATH.contains(&volume.kind)) {
            let place = &volume.name[volume.kind.one_of(&self.name, "").len()..];
            let names = BY_PATH.map(|kind| kind.one_of(&self.name, place));
            let fits = |old: &str| names.iter().any(|name| name == old);
            let less_version =
                |old: &str| old.rsplit_once('_').is_some_and(|(start, _)| fits(start));
            let found = existing.iter().find(|old| fits(old) || less_version(old));
            let Some(&old) = found else { continue };
            let mounts = self.services.iter_mut().flat_map(|service| &mut service.volumes);
            for mount in mounts.filter(|mount| mount.volume == volume.name) {
                mount.volume = old.to_owned();
            }
            volume.name = old.to_owned();
        }
    }
}
