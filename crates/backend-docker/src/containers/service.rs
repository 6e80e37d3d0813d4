//! One container, as a Compose service.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::labels::Labels;

/// Unknown keys are refused, so that nothing added to `compose/` is silently left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ContainerSpec {
    pub(crate) container_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<String>,
    pub(crate) image: String,
    pub(crate) labels: Labels,
    pub(crate) entrypoint: Vec<String>,
    pub(crate) command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) working_dir: Option<String>,
    pub(crate) user: String,
    /// `K=V`.
    pub(crate) environment: Vec<String>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) runtime: Option<String>,
    pub(crate) read_only: bool,
    pub(crate) cap_drop: Vec<String>,
    pub(crate) cap_add: Vec<String>,
    pub(crate) security_opt: Vec<String>,
    pub(crate) ipc: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) userns_mode: Option<String>,
    pub(crate) init: bool,
    pub(crate) restart: String,
    pub(crate) stop_signal: String,
    pub(crate) healthcheck: HealthcheckSwitch,
    pub(crate) logging: Logging,
    pub(crate) sysctls: BTreeMap<String, String>,

    pub(crate) mem_limit: i64,
    pub(crate) memswap_limit: i64,
    pub(crate) cpus: f64,
    pub(crate) pids_limit: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shm_size: Option<i64>,
    pub(crate) ulimits: BTreeMap<String, i64>,

    pub(crate) volumes: Vec<Mount>,
    /// `PATH:OPTIONS`.
    pub(crate) tmpfs: Vec<String>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) network_mode: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) networks: BTreeMap<String, Attachment>,
    /// `ADDRESS:HOST_PORT:PORT`.
    pub(crate) ports: Vec<String>,
    pub(crate) dns: Vec<String>,
    pub(crate) dns_search: Vec<String>,
    /// Even for the network `none` the engine takes longer than for the rest of a start. With this it
    /// leaves the new namespace alone, and writes no `/etc/hosts`. Compose has no key for it.
    #[serde(skip)]
    pub(crate) network_disabled: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HealthcheckSwitch {
    pub(crate) disable: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Logging {
    pub(crate) driver: String,
    pub(crate) options: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mount {
    #[serde(rename = "type")]
    pub(crate) kind: MountKind,
    /// `None` is an anonymous volume, which goes with its container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<String>,
    pub(crate) target: String,
    pub(crate) read_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) volume: Option<VolumeOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bind: Option<BindOptions>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MountKind {
    Volume,
    Bind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct VolumeOptions {
    pub(crate) nocopy: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BindOptions {
    pub(crate) propagation: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub(crate) ipv4_address: Ipv4Addr,
    pub(crate) aliases: Vec<String>,
}

impl Mount {
    pub(crate) fn volume(source: &str, target: &str) -> Self {
        Self {
            kind: MountKind::Volume,
            source: Some(source.to_owned()),
            target: target.to_owned(),
            read_only: false,
            volume: None,
            bind: None,
        }
    }

    /// It goes with its container.
    pub(crate) fn anonymous(target: &str) -> Self {
        Self { source: None, ..Self::volume("", target) }
    }

    pub(crate) fn is_filled_from_image(&self) -> bool {
        self.kind == MountKind::Volume && self.volume.as_ref().is_none_or(|volume| !volume.nocopy)
    }

    /// Keeps the engine from filling an empty volume from the image, and from giving it its owner.
    pub(crate) fn without_copy(self) -> Self {
        Self { volume: Some(VolumeOptions { nocopy: true }), ..self }
    }
}

impl ContainerSpec {
    /// For one whose output is a stream to us, which may hold secrets and files.
    pub(crate) fn unlogged(self) -> Self {
        Self { logging: Logging { driver: "none".to_owned(), options: BTreeMap::new() }, ..self }
    }

    pub(crate) fn with_memory(self, bytes: i64) -> Self {
        Self { mem_limit: bytes, memswap_limit: bytes, ..self }
    }

    /// Its supervisor serves one session on stdin and stdout, and ends with it.
    pub(crate) fn for_one_session(mut self) -> Self {
        self.command.push("--stdio".to_owned());
        self.unlogged()
    }
}
