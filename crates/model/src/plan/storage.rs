//! Which volume or tmpfs lies at which path. Volume names are a stored format.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use report::Hint;
use serde::{Deserialize, Serialize};

use super::facts::digest;
use super::{ImageFacts, Plan, PlannedService};
use crate::Owner;
use crate::spec::{self, FileCopy, HostMount, InstanceName, MountPath, ServiceName, Spec};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PlannedVolume {
    pub name: String,
    pub kind: VolumeKind,
    pub owner: Owner,
    /// A host folder that fills it once.
    pub seed: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VolumeMount {
    pub volume: String,
    pub path: MountPath,
    pub read_only: bool,
}

/// A volume's name is the instance's, then its kind's, then whatever tells it from its like.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VolumeKind {
    Home,
    /// The home that an image gives its own user.
    ImageHome,
    Persist,
    Writable,
    Named,
    /// A service's read-only file copies. A back end may keep files of its own there.
    Files,
    State,
    Control,
    Forward,
    /// Empty. It tells `ls` the deadline after an `extend`.
    Deadline,
    /// Empty. It marks an import that has not finished.
    Importing,
}

impl VolumeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Home => "home",
            Self::ImageHome => "image_home",
            Self::Persist => "persist",
            Self::Writable => "writable",
            Self::Named => "named",
            Self::Files => "files",
            Self::State => "state",
            Self::Control => "control",
            Self::Forward => "forward",
            Self::Deadline => "deadline",
            Self::Importing => "importing",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Whether it means nothing once the instance has stopped.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Control | Self::Forward | Self::Deadline)
    }

    /// Whether it takes the files of a changed image.
    pub fn follows_the_image(self) -> bool {
        matches!(self, Self::Home | Self::ImageHome | Self::Persist | Self::Writable)
    }

    /// The name of the instance's only volume of this kind.
    pub fn of(self, instance: &InstanceName) -> String {
        instance.resource(self.as_str())
    }

    /// The name of one of several.
    pub fn one_of(self, instance: &InstanceName, which: impl std::fmt::Display) -> String {
        format!("{}_{which}", self.of(instance))
    }
}

impl PlannedVolume {
    pub fn home_of(instance: &InstanceName, service: &ServiceName) -> String {
        VolumeKind::Home.one_of(instance, service)
    }
}

impl InstanceName {
    /// A volume's name less the instance's, which holds in a copy under another name.
    pub fn part_of<'a>(&self, volume: &'a str) -> &'a str {
        volume.strip_prefix(&self.resource("")).unwrap_or(volume)
    }
}

/// Gives `service` its mounts and `plan` their volumes. Of two claims to a path, the first holds.
pub(super) fn assign(
    plan: &mut Plan,
    service: &mut PlannedService,
    spec: &Spec,
    wanted: &spec::Service,
    image: &ImageFacts,
) -> Result<()> {
    let instance = plan.name.clone();
    let (layout, one_off) = (&image.layout, plan.one_off);
    let mut claims = Claims { plan, service, image, taken: BTreeSet::new() };
    for HostMount { from, to } in &spec.mounts {
        let to = claims.exclusive(to)?;
        claims.service.host_mounts.push(HostMount { from: from.clone(), to });
    }
    for file in &wanted.files {
        let to = claims.exclusive(&file.to)?;
        claims.service.files.push(FileCopy { to, ..file.clone() });
    }
    for volume in &wanted.volumes {
        let (path, name) =
            (claims.exclusive(&volume.path)?, VolumeKind::Named.one_of(&instance, &volume.name));
        claims.declare(VolumeKind::Named, name.clone(), volume.seed.clone());
        claims.service.volumes.push(VolumeMount {
            volume: name,
            path,
            read_only: volume.read_only,
        });
    }
    claims.volume(VolumeKind::Home, &MountPath::data_dir());
    wanted.persist.iter().for_each(|path| claims.volume(VolumeKind::Persist, path));
    wanted.writable.iter().for_each(|path| claims.volume(VolumeKind::Writable, path));
    wanted.tmpfs.iter().for_each(|path| claims.tmpfs(path));
    for path in &image.defaults.volumes {
        claims.image_volume(path)?;
    }
    layout.own_home.iter().for_each(|path| claims.volume(VolumeKind::ImageHome, path));
    layout.own_folders.iter().for_each(|path| claims.volume(VolumeKind::Writable, path));
    MountPath::scratch_dirs().iter().for_each(|path| claims.tmpfs(path));
    layout.spare_tmp.iter().for_each(|path| claims.tmpfs(path));
    if !one_off {
        layout.run_folders.iter().for_each(|path| claims.tmpfs(path));
    }
    if !wanted.files.is_empty() || claims.service.needs_start_gate() {
        claims.declare(VolumeKind::Files, VolumeKind::Files.one_of(&instance, &wanted.name), None);
    }
    Ok(())
}

pub(super) fn add_our_own(plan: &mut Plan) {
    if plan.one_off {
        // Its data lies in anonymous volumes, which go with the container.
        plan.volumes.retain(|volume| volume.kind == VolumeKind::Files);
    }
    let needed = [
        (VolumeKind::State, plan.has_egress()),
        (VolumeKind::Control, plan.has_egress()),
        (VolumeKind::Forward, plan.forwards_to_host()),
    ];
    for (kind, _) in needed.into_iter().filter(|(_, needed)| *needed) {
        plan.volumes.push(PlannedVolume {
            name: kind.of(&plan.name),
            kind,
            owner: Owner::PADDOCK,
            seed: None,
        });
    }
}

struct Claims<'a> {
    plan: &'a mut Plan,
    service: &'a mut PlannedService,
    image: &'a ImageFacts,
    taken: BTreeSet<MountPath>,
}

impl Claims<'_> {
    /// The real path, unless something is mounted there already.
    fn claim(&mut self, path: &MountPath) -> Option<MountPath> {
        let real = self.image.layout.real(path);
        self.taken.insert(real.clone()).then(|| real.clone())
    }

    fn exclusive(&mut self, path: &MountPath) -> Result<MountPath> {
        let claimed = self.claim(path);
        claimed.ok_or_else(|| anyhow!("{}: two things are mounted at {path}", self.service.name))
    }

    fn tmpfs(&mut self, path: &MountPath) {
        let claimed = self.claim(path);
        self.service.tmpfs.extend(claimed);
    }

    fn volume(&mut self, kind: VolumeKind, path: &MountPath) {
        let Some(real) = self.claim(path) else { return };
        let (instance, service) = (&self.plan.name, &self.service.name);
        let name = match kind {
            VolumeKind::Home => PlannedVolume::home_of(instance, service),
            _ => kind.one_of(instance, format!("{service}_{}", digest(path.as_str()))),
        };
        self.declare(kind, name.clone(), None);
        self.service.volumes.push(VolumeMount { volume: name, path: real, read_only: false });
    }

    /// The engine insists on a mount at the very path that the image declares, so a link in it is
    /// followed at every start. Only an empty tmpfs is harmless wherever that may come to lead.
    fn image_volume(&mut self, path: &MountPath) -> Result<()> {
        let real = self.image.layout.real(path);
        if real == path {
            self.volume(VolumeKind::Persist, path);
            return Ok(());
        }
        if !MountPath::scratch_dirs().iter().any(|folder| real.is_within(folder)) {
            return Err(anyhow!("the image's VOLUME {path} leads through a link, to {real}")
                .hint(format!("build the image with `VOLUME {real}`")));
        }
        self.taken.insert(real.clone());
        self.service.tmpfs.insert(path.clone());
        Ok(())
    }

    fn declare(&mut self, kind: VolumeKind, name: String, seed: Option<PathBuf>) {
        if !self.plan.volumes.iter().any(|volume| volume.name == name) {
            self.plan.volumes.push(PlannedVolume { name, kind, owner: self.service.owner, seed });
        }
    }
}
