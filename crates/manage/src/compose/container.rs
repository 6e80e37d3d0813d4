//! One container, as a Compose service.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use host::random;
use model::spec::InstanceName;
use serde::{Deserialize, Serialize};

use crate::engine::labels::{Labels, self};
use super::template;

/// Unknown keys are refused, so that nothing added to `compose/` is silently left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Container {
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
    pub(crate) healthcheck: Healthcheck,
    pub(crate) logging: Logging,
    pub(crate) sysctls: BTreeMap<String, String>,

    pub(crate) mem_limit: i64,
    pub(crate) memswap_limit: i64,
    pub(crate) cpus: f64,
    pub(crate) pids_limit: i64,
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
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Healthcheck {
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

impl Container {
    /// A short-lived container of ours with no network, which runs the supervisor with `arguments`.
    /// It carries the instance's labels, so whatever removes the instance's containers removes it.
    pub(crate) fn helper(
        instance: &InstanceName,
        job: &str,
        image: &str,
        arguments: &[&str],
    ) -> Self {
        template::base("helper").into_helper(instance, job, image, arguments)
    }

    pub(crate) fn seal(instance: &InstanceName, image: &str, bridges: &[String]) -> Self {
        let mut seal = template::base("seal").into_helper(instance, "seal", image, &["seal"]);
        seal.command.extend_from_slice(bridges);
        seal
    }

    fn into_helper(
        self,
        instance: &InstanceName,
        job: &str,
        image: &str,
        arguments: &[&str],
    ) -> Self {
        Self {
            // No service's name starts with `_`.
            container_name: instance.resource(format!("_{job}-{}", random::suffix())),
            image: image.to_owned(),
            labels: labels::of(instance, &[(labels::ROLE, labels::HELPER), (labels::SERVICE, job)]),
            command: arguments.iter().map(ToString::to_string).collect(),
            ..self
        }
    }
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

    pub(super) fn read_only_bind(source: String, target: &str) -> Self {
        Self { source: Some(source), target: target.to_owned(), ..template::read_only_bind() }
    }

    pub(crate) fn is_filled_from_image(&self) -> bool {
        self.kind == MountKind::Volume && self.volume.as_ref().is_none_or(|volume| !volume.nocopy)
    }

    /// Keeps the engine from filling an empty volume from the image, and from giving it its owner.
    pub(crate) fn without_copy(self) -> Self {
        Self { volume: Some(VolumeOptions { nocopy: true }), ..self }
    }
}
