//! What becomes of each key of a Compose file. A key that is not listed here is refused.

use serde_json::Value;

use self::Rule::{Drop, Ignore, Keep, Refuse, RefuseUnless};
use super::findings::StackFindings;
use super::scope::{VariableScope, VariableUse};
use super::yaml::{self, Map};

/// Keys, separated by spaces, and their rule.
pub(super) type KeyTable = [(&'static str, Rule)];

pub(super) enum Rule {
    Keep,
    /// The app cannot tell that it is gone.
    Ignore,
    /// With the reason, which is a warning.
    Drop(&'static str),
    /// With the remedy. A value that asks for nothing, such as `false` or `[]`, is dropped.
    Refuse(&'static str),
    /// The same, and these values are harmless too.
    RefuseUnless(&'static [&'static str], &'static str),
}

const OWN_ADDRESS: Rule = Drop("each instance has its own addresses; use service names");
const OWN_SETTING: Rule = Drop("the sandbox sets its own");

pub(super) const TOP: &KeyTable =
    &[("services volumes networks secrets configs include", Keep), ("version name", Ignore)];

pub(super) const INCLUDE: &KeyTable = &[("path env_file project_directory", Keep)];

pub(super) const SERVICE: &KeyTable = &[
    ("image build extends command entrypoint working_dir user stop_signal", Keep),
    ("environment env_file volumes tmpfs configs secrets depends_on healthcheck", Keep),
    ("ports expose networks network_mode container_name hostname links", Keep),
    ("deploy profiles restart tty stdin_open shm_size ulimits pull_policy", Keep),
    ("cpus cpu_period cpu_quota mem_limit pids_limit", Keep),
    ("labels label_file annotations attach develop pull_refresh_after scale", Ignore),
    ("init read_only cap_drop logging", Ignore),
    ("cpu_count cpu_percent cpu_shares mem_reservation mem_swappiness", Ignore),
    ("extra_hosts", Drop("use `forwards` in sandbox.yaml to reach a port of the host")),
    ("dns dns_opt dns_search domainname", Drop("names are resolved by egress")),
    ("mac_address", OWN_ADDRESS),
    ("sysctls stop_grace_period cpuset memswap_limit blkio_config", OWN_SETTING),
    ("platform", Drop("the engine's own is used")),
    ("cap_add", Drop("services have no capabilities, and need none for port 80")),
    ("privileged", Refuse("remove it; it would lift every restriction")),
    (
        "pid ipc uts cgroup userns_mode",
        RefuseUnless(&["private"], "remove it; every service has namespaces of its own"),
    ),
    ("devices device_cgroup_rules gpus", Refuse(NO_DEVICES)),
    (
        "security_opt",
        RefuseUnless(
            &["no-new-privileges", "no-new-privileges:true", "no-new-privileges=true"],
            "remove it; the sandbox's own security options cannot be changed",
        ),
    ),
    (
        "runtime",
        RefuseUnless(&["runc"], "remove it, and set `runtime` in sandbox.yaml or give --runtime"),
    ),
    (
        "isolation cgroup_parent credential_spec storage_opt group_add oom_kill_disable \
         oom_score_adj cpu_rt_period cpu_rt_runtime",
        Refuse("remove it; the sandbox decides how its containers are confined"),
    ),
    ("use_api_socket", Refuse("remove it; the Docker socket is control of the host")),
    ("volumes_from", Refuse("mount the same named volume in both services")),
    ("volume_driver", Refuse("remove it; volumes are local to the instance")),
    ("external_links", Refuse("add that service to the stack, or use `forwards` in sandbox.yaml")),
    ("provider models", Refuse("run it on the host, and use `forwards` in sandbox.yaml")),
    ("post_start pre_stop", Refuse("move the hook into the service's command")),
];

pub(super) const DEPLOY: &KeyTable = &[
    ("resources restart_policy", Keep),
    ("replicas mode labels placement endpoint_mode update_config rollback_config", Ignore),
];
pub(super) const RESOURCES: &KeyTable = &[("limits reservations", Keep)];
pub(super) const LIMITS: &KeyTable = &[("cpus memory pids", Keep)];
pub(super) const RESERVATIONS: &KeyTable =
    &[("cpus memory", Ignore), ("devices generic_resources", Refuse(NO_DEVICES))];
pub(super) const RESTART_POLICY: &KeyTable =
    &[("condition max_attempts", Keep), ("delay window", Ignore)];

pub(super) const BUILD: &KeyTable = &[
    ("context dockerfile dockerfile_inline target args", Keep),
    ("cache_from cache_to labels tags provenance sbom isolation", Ignore),
    ("no_cache pull platforms extra_hosts shm_size ulimits", OWN_SETTING),
    ("ssh secrets", Refuse("remove it, or build the image yourself and name it under `image`")),
    (
        "network",
        RefuseUnless(
            &["default"],
            "remove it; for a private mirror, set `network: open` under `build` in sandbox.yaml",
        ),
    ),
    ("privileged entitlements", Refuse("remove it; it would lift the build's restrictions")),
    ("additional_contexts", Refuse("move those files into the build's context")),
];

pub(super) const HEALTHCHECK: &KeyTable =
    &[("test disable timeout interval retries start_period start_interval", Keep)];

pub(super) const DEPENDENCY: &KeyTable = &[("condition required", Keep), ("restart", Ignore)];

pub(super) const PORT: &KeyTable =
    &[("target published protocol host_ip", Keep), ("name mode app_protocol", Ignore)];

pub(super) const MOUNT: &KeyTable = &[
    ("type source target read_only volume", Keep),
    ("bind consistency", Ignore),
    ("tmpfs", Drop("`limits.tmp` is its size")),
];
pub(super) const MOUNT_OPTIONS: &KeyTable = &[
    ("nocopy", Keep),
    ("labels", Ignore),
    ("subpath", Refuse("give that folder a named volume of its own")),
];

pub(super) const FILE_GRANT: &KeyTable = &[("source target", Keep), ("uid gid mode", Ignore)];

pub(super) const MEMBERSHIP: &KeyTable = &[
    ("aliases", Keep),
    ("ipv4_address ipv6_address link_local_ips mac_address", OWN_ADDRESS),
    ("priority gw_priority interface_name", Ignore),
    ("driver_opts", Refuse("remove it; the sandbox sets up its own networks")),
];

pub(super) const NETWORK: &KeyTable = &[
    ("name", Ignore),
    ("ipam enable_ipv4 enable_ipv6", OWN_ADDRESS),
    ("internal", Keep),
    ("labels attachable", Ignore),
    ("external", Refuse("remove it; an instance shares no network")),
    ("driver driver_opts", RefuseUnless(&["bridge"], "remove it; networks are internal bridges")),
];

pub(super) const VOLUME: &KeyTable = &[
    ("name", Ignore),
    ("labels", Ignore),
    ("external", Refuse("remove it; an instance shares no volume")),
    (
        "driver driver_opts",
        RefuseUnless(&["local"], "remove it; it could mount any folder of the host"),
    ),
];

/// An entry of the top-level `configs` or `secrets`.
pub(super) const FILE: &KeyTable = &[
    ("file content", Keep),
    ("name", Ignore),
    ("labels", Ignore),
    (
        "external environment driver driver_opts template_driver",
        Refuse("put it in a file of the project, and name that under `file`"),
    ),
];

const NO_DEVICES: &str =
    "remove it; to use a GPU, run that service on the host and add it to `forwards`";

/// The keys of `value` that are kept. What happened to the others goes to `findings`.
pub(super) fn keep_allowed(
    value: Value,
    table: &KeyTable,
    place: &str,
    scope: &mut VariableScope<'_>,
    findings: &mut StackFindings,
) -> Map {
    let mut map = findings.accept(place, yaml::mapping(value)).unwrap_or_default();
    map.retain(|key, value| {
        let place = if place.is_empty() { key.clone() } else { format!("{place}.{key}") };
        let mut asks_for_more = |harmless| {
            let expanded = scope.expand_all(value.clone(), VariableUse::Setting);
            !expanded.is_ok_and(|value| is_harmless(&value, harmless))
        };
        let row = table.iter().find(|(keys, _)| keys.split(' ').any(|known| known == key));
        match row.map(|(_, rule)| rule) {
            Some(Keep) => return !value.is_null(),
            Some(Drop(reason)) if !is_harmless(value, &[]) => {
                findings.warn(&place, format!("dropped: {reason}"));
            }
            Some(Refuse(remedy)) if asks_for_more(&[]) => findings.refuse(&place, remedy),
            Some(RefuseUnless(harmless, remedy)) if asks_for_more(harmless) => {
                findings.refuse(&place, remedy);
            }
            Some(_) => findings.mention(key),
            None if key.starts_with("x-") => {}
            None => findings.refuse(&place, "unknown key; check its spelling, or remove it"),
        }
        false
    });
    map
}

fn is_harmless(value: &Value, harmless: &[&str]) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.iter().all(|item| is_harmless(item, harmless)),
        Value::Object(map) => map.is_empty(),
        Value::String(text) if text.is_empty() || harmless.contains(&text.as_str()) => true,
        _ => matches!(yaml::boolean(value), Ok(false)),
    }
}
