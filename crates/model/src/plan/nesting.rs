//! Mounts that lie inside a volume, where an app can change the way to them.

use std::path::Path;
use std::sync::LazyLock;

use super::PlannedService;
use crate::spec::MountPath;

pub static NAME_FILES: LazyLock<Vec<MountPath>> =
    LazyLock::new(|| wire::layout::NAME_FILES.into_iter().flat_map(str::parse).collect());

pub struct NestedMount<'a> {
    pub path: &'a MountPath,
    /// A volume that it lies in, and the way down to it there.
    pub volume: &'a str,
    pub way: &'a Path,
}

impl<'a> NestedMount<'a> {
    /// `volumes` are paths with the volumes' names, and `binds` the paths of other mounts.
    pub fn among(volumes: &[(&'a MountPath, &'a str)], binds: &[&'a MountPath]) -> Vec<Self> {
        let mut nested = Vec::new();
        for &path in volumes.iter().map(|(path, _)| path).chain(binds) {
            for &(outer, volume) in volumes.iter().filter(|(outer, _)| *outer != path) {
                let way = Path::new(path.as_str()).strip_prefix(outer.as_str());
                nested.extend(way.ok().map(|way| Self { path, volume, way }));
            }
        }
        nested
    }
}

impl PlannedService {
    pub fn nested_mounts(&self) -> Vec<NestedMount<'_>> {
        let volumes = self.volumes.iter().map(|mount| (&mount.path, mount.volume.as_str()));
        let files = self.files.iter().map(|file| &file.to);
        let binds = self.host_mounts.iter().map(|mount| &mount.to).chain(files).chain(&*NAME_FILES);
        NestedMount::among(&Vec::from_iter(volumes), &Vec::from_iter(binds))
    }

    /// Those whose way may lead through the app's data. The others lie in a tmpfs that is new.
    pub fn movable_tmpfs(&self) -> impl Iterator<Item = &MountPath> {
        self.tmpfs.iter().filter(|path| {
            self.volumes.iter().any(|volume| path.is_within(&volume.path))
                || !MountPath::scratch_dirs().iter().any(|folder| path.is_within(folder))
        })
    }

    /// Whether its app could change where a mount lands, if its container were started again.
    pub fn needs_start_gate(&self) -> bool {
        self.writable_root || !self.nested_mounts().is_empty()
    }
}
