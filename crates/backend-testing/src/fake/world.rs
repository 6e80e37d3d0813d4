//! What the fake holds: a clock, containers and volumes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use backend::{Container, Parts, Snapshot, VolumeInfo};
use egress_policy::Hostname;
use model::plan::{EGRESS, VolumeKind};
use model::spec::{InstanceName, MountPath};
use serde_json::json;
use session_protocol::Release;
use tar::EntryType;
use tokio_util::sync::CancellationToken;
use wire::egress::Ending;
use wire::layout::{ENDING_FILE, EXIT_EXPIRED, STATE_DIR};

#[derive(Default)]
pub(super) struct World {
    pub(super) now: u64,
    /// By the name of the resource.
    pub(super) containers: BTreeMap<String, FakeContainer>,
    pub(super) volumes: BTreeMap<String, FakeVolume>,
    pub(super) networks: BTreeSet<(InstanceName, String)>,
    /// Each is cancelled to ask its holder to give way.
    pub(super) locks: BTreeMap<String, Option<CancellationToken>>,
    /// Ports that something else listens on, which shows only as a container starts.
    pub(super) taken_ports: BTreeSet<u16>,
    pub(super) calls: Vec<&'static str>,
}

pub(super) struct FakeContainer {
    pub(super) instance: InstanceName,
    pub(super) info: Container,
    /// After any `extend`.
    pub(super) deadline: u64,
    pub(super) volumes: Vec<(MountPath, String)>,
    /// Cancelled when it ends.
    pub(super) life: CancellationToken,
    pub(super) log: String,
    pub(super) release: Option<Release>,
    /// The hosts in force, once `egress` is provisioned.
    pub(super) hosts: Option<BTreeSet<Hostname>>,
}

pub(super) struct FakeVolume {
    pub(super) instance: InstanceName,
    pub(super) info: VolumeInfo,
    /// By their paths in the volume, which sort depth first.
    pub(super) entries: BTreeMap<PathBuf, (EntryType, Vec<u8>)>,
}

impl World {
    pub(super) fn snapshot(&self, name: &InstanceName, parts: Parts) -> Snapshot {
        let containers = self.containers.values().filter(|it| it.instance == *name);
        let volumes =
            self.volumes.values().filter(|it| it.instance == *name && parts == Parts::All);
        Snapshot {
            containers: containers.map(|it| it.info.clone()).collect(),
            volumes: volumes.map(|it| it.info.clone()).collect(),
            ..Snapshot::empty(name)
        }
    }

    pub(super) fn running(&mut self, id: &str) -> Result<&mut FakeContainer> {
        self.containers
            .get_mut(id)
            .filter(|it| it.info.running)
            .with_context(|| format!("{id} does not run"))
    }

    pub(super) fn end(&mut self, id: &str, code: i64) {
        let Ok(container) = self.running(id) else { return };
        (container.info.running, container.info.exit_code) = (false, Some(code));
        container.life.cancel();
        let (instance, is_egress, one_off) =
            (container.instance.clone(), container.info.service == EGRESS, container.info.one_off);
        if one_off {
            self.containers.remove(id);
        } else if is_egress {
            let ending = json!(Ending { expired: code == i64::from(EXIT_EXPIRED), at: self.now });
            let _volume_is_gone =
                self.write_state(&instance, ENDING_FILE, ending.to_string().as_bytes());
        }
    }

    pub(super) fn remove_containers(&mut self, instance: &Snapshot) {
        for container in &instance.containers {
            self.containers.remove(&container.id).inspect(|it| it.life.cancel());
        }
        self.networks.retain(|(owner, _)| *owner != instance.name);
    }

    pub(super) fn create_volume(&mut self, instance: &InstanceName, volume: &VolumeInfo) {
        let info = VolumeInfo { created: format!("{:09}", self.calls.len()), ..volume.clone() };
        let entries = [(PathBuf::new(), (EntryType::Directory, Vec::new()))].into();
        self.volumes.entry(volume.name.clone()).or_insert(FakeVolume {
            instance: instance.clone(),
            info,
            entries,
        });
    }

    pub(super) fn volume(&mut self, name: &str) -> Result<&mut FakeVolume> {
        self.volumes.get_mut(name).with_context(|| format!("there is no volume {name}"))
    }

    pub(super) fn read(&mut self, volume: &str, path: &Path) -> Result<Option<Vec<u8>>> {
        Ok(self.volume(volume)?.entries.get(path).map(|(_, content)| content.clone()))
    }

    pub(super) fn write(&mut self, volume: &str, path: &Path, content: &[u8]) -> Result<()> {
        self.volume(volume)?
            .entries
            .insert(path.to_owned(), (EntryType::Regular, content.to_vec()));
        Ok(())
    }

    pub(super) fn read_state(
        &mut self,
        instance: &InstanceName,
        file: &str,
    ) -> Result<Option<Vec<u8>>> {
        self.read(&VolumeKind::State.of(instance), Path::new(file).strip_prefix(STATE_DIR)?)
    }

    pub(super) fn write_state(
        &mut self,
        instance: &InstanceName,
        file: &str,
        content: &[u8],
    ) -> Result<()> {
        self.write(
            &VolumeKind::State.of(instance),
            Path::new(file).strip_prefix(STATE_DIR)?,
            content,
        )
    }
}

impl FakeContainer {
    /// It runs, and waits to be released or provisioned.
    pub(super) fn new(instance: &InstanceName, info: Container, deadline: u64) -> Self {
        Self {
            instance: instance.clone(),
            info: Container { running: true, ..info },
            deadline,
            volumes: Vec::new(),
            life: CancellationToken::new(),
            log: String::new(),
            release: None,
            hosts: None,
        }
    }
}
