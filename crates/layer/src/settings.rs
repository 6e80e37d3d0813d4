//! All of a service's settings that shape our layer on its image.

use std::collections::{BTreeMap, BTreeSet};

use model::Owner;
use model::plan::ImageDefaults;
use model::spec::{Image, MountPath, Service, Spec};
use serde::Serialize;

/// A service's own folders may begin with this much, or with a quarter of its disk limit.
const MOST_OWN_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Serialize)]
pub struct LayerSettings {
    pub(crate) user: Option<String>,
    /// Takes the place of the user that the image or the settings name.
    pub(crate) data_owner: Option<Owner>,
    /// Whether it keeps root's home, if it would run as root. `None` leaves that to the image.
    pub(crate) lives_in_root: Option<bool>,
    pub(crate) writable_root: bool,
    pub(crate) volumes: BTreeMap<MountPath, VolumeStart>,
    pub other_mounts: BTreeSet<MountPath>,
    /// Those of them that are single files.
    pub files: BTreeSet<MountPath>,
    own_folders: Option<OwnFolderSettings>,
}

/// How a volume begins.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct VolumeStart {
    pub(crate) empty: bool,
    /// Services with other users mount it too.
    pub(crate) shared: bool,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct OwnFolderSettings {
    pub(crate) working_dir: Option<String>,
    pub(crate) bytes: u64,
    replaces_command: bool,
}

impl LayerSettings {
    pub fn new(spec: &Spec, service: &Service, one_off: bool) -> Self {
        let own = service.persist.iter().chain(&service.writable);
        let own = own.cloned().chain([MountPath::data_dir()]);
        let mut volumes: BTreeMap<_, _> = own.map(|path| (path, VolumeStart::default())).collect();
        for volume in &service.volumes {
            let users = spec
                .services
                .iter()
                .filter(|other| other.volumes.iter().any(|v| v.name == volume.name));
            let empty = volume.hides_image || volume.seed.is_some();
            volumes.insert(volume.path.clone(), VolumeStart { empty, shared: users.count() > 1 });
        }
        let files = service.files.iter().map(|file| &file.to);
        let others =
            spec.mounts.iter().map(|mount| &mount.to).chain(files.clone()).chain(&service.tmpfs);
        let other_mounts = others.cloned().chain(MountPath::scratch_dirs()).collect();
        let is_in_root = |path: &MountPath| path.is_within(&MountPath::roots_home());
        let lives_in_root = volumes.keys().chain(files).any(is_in_root).then_some(true);

        // A one-off must start at once, and our own images are made to run read-only.
        let is_theirs = matches!(service.image, Image::Named(_) | Image::Build(_));
        let own_folders = (is_theirs && !one_off).then(|| OwnFolderSettings {
            working_dir: service.working_dir.clone(),
            bytes: MOST_OWN_BYTES.min(spec.limits.disk.bytes() / 4),
            replaces_command: service.command.is_some() || service.entrypoint.is_some(),
        });
        Self {
            user: service.user.clone(),
            data_owner: None,
            lives_in_root,
            writable_root: service.writable_root,
            volumes,
            other_mounts,
            files: service.files.iter().map(|file| file.to.clone()).collect(),
            own_folders,
        }
    }

    /// `None` also for a bare image under another command, which says nothing of what will run.
    pub(crate) fn own_folders(&self, image: &ImageDefaults) -> Option<OwnFolderSettings> {
        let mut own = self.own_folders.clone()?;
        own.working_dir = own.working_dir.or(image.working_dir.clone()).filter(|it| it != "/");
        let is_bare =
            image.entrypoint.is_empty() && image.exposed.is_empty() && own.working_dir.is_none();
        (!is_bare || !own.replaces_command).then_some(own)
    }
}
