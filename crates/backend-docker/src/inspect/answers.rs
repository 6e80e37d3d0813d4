//! The part of `docker inspect` that is judged.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct ContainerAnswer {
    pub(super) state: RunState,
    pub(super) config: ContainerConfig,
    pub(super) host_config: HostConfig,
    pub(super) mounts: Vec<MountAnswer>,
    pub(super) network_settings: NetworkSettings,
    /// The whole reply, in which no secret may occur.
    #[serde(skip)]
    pub(super) whole: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct RunState {
    pub(super) status: String,
    pub(super) exit_code: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct ContainerConfig {
    pub(super) user: String,
    pub(super) env: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct HostConfig {
    pub(super) runtime: String,
    pub(super) privileged: bool,
    pub(super) cap_add: Vec<String>,
    pub(super) cap_drop: Vec<String>,
    pub(super) security_opt: Vec<String>,
    pub(super) readonly_rootfs: bool,
    pub(super) masked_paths: Vec<String>,
    pub(super) devices: Vec<Value>,
    pub(super) device_requests: Vec<Value>,
    pub(super) device_cgroup_rules: Vec<String>,
    pub(super) tmpfs: BTreeMap<String, String>,

    pub(super) memory: i64,
    pub(super) memory_swap: i64,
    pub(super) nano_cpus: i64,
    pub(super) pids_limit: i64,
    pub(super) log_config: LogConfig,
    pub(super) restart_policy: RestartPolicy,

    pub(super) network_mode: String,
    pub(super) pid_mode: String,
    pub(super) ipc_mode: String,
    #[serde(rename = "UTSMode")]
    pub(super) uts_mode: String,
    pub(super) userns_mode: String,
    pub(super) sysctls: BTreeMap<String, String>,
    pub(super) port_bindings: BTreeMap<String, Value>,
    pub(super) publish_all_ports: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct LogConfig {
    #[serde(rename = "Type")]
    pub(super) driver: String,
    pub(super) config: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct RestartPolicy {
    pub(super) name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct MountAnswer {
    /// Only a volume has one.
    pub(super) name: Option<String>,
    pub(super) source: String,
    pub(super) destination: String,
    #[serde(rename = "RW")]
    pub(super) writable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct NetworkSettings {
    pub(super) networks: BTreeMap<String, Value>,
    pub(super) ports: BTreeMap<String, Option<Vec<Binding>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Binding {
    pub(super) host_ip: String,
    pub(super) host_port: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct NetworkAnswer {
    pub(super) internal: bool,
    pub(super) containers: BTreeMap<String, NetworkMember>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct NetworkMember {
    pub(super) name: String,
}

impl ContainerAnswer {
    pub(super) fn parse(whole: Value) -> serde_json::Result<Self> {
        let known = Self::deserialize(&whole)?;
        Ok(Self { whole, ..known })
    }

    pub(super) fn is_running(&self) -> bool {
        self.state.status == "running"
    }

    pub(super) fn has_finished(&self) -> bool {
        self.state.status == "exited" && self.state.exit_code == 0
    }
}
