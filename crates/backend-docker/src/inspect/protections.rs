//! What the engine must say of every container, an app's or ours.

use std::collections::BTreeSet;

use backend::{Faults, PlannedMount};

use super::answers::{ContainerAnswer, HostConfig};
use crate::placement::Network;

pub(super) fn capabilities(host: &HostConfig) -> Faults {
    Faults::default()
        .require(!host.privileged, "the container is privileged")
        .require(host.cap_drop.iter().any(|name| name == "ALL"), "not all are dropped")
        .forbid("added", &host.cap_add)
}

pub(super) fn no_new_privileges(host: &HostConfig) -> Faults {
    let is_set = |option: &String| {
        matches!(option.strip_prefix("no-new-privileges"), Some("" | ":true" | "=true"))
    };
    Faults::default().require(host.security_opt.iter().any(is_set), "no-new-privileges is not set")
}

/// Any other option replaces a default of seccomp, AppArmor or SELinux.
pub(super) fn profiles(host: &HostConfig) -> Faults {
    let others = host.security_opt.iter().filter(|it| !it.starts_with("no-new-privileges"));
    Faults::default().forbid("security options", others.map(|option| format!("{option:.40}")))
}

pub(super) fn namespaces(host: &HostConfig) -> Faults {
    let modes = [
        ("pid", &host.pid_mode, ""),
        ("ipc", &host.ipc_mode, "private"),
        ("uts", &host.uts_mode, ""),
        ("user", &host.userns_mode, ""),
    ];
    let changed = modes.into_iter().filter(|(_, mode, private)| mode != private);
    Faults::default().forbid("not private", changed.map(|(kind, mode, _)| format!("{kind}={mode}")))
}

pub(super) fn limits(host: &HostConfig) -> Faults {
    let bounds = [
        ("memory", host.memory > 0),
        ("swap", host.memory_swap == host.memory),
        ("CPU", host.nano_cpus > 0),
        ("processes", host.pids_limit > 0),
        ("logs", host.log_config.config.contains_key("max-size")),
    ];
    let unbounded = bounds.into_iter().filter(|(_, is_bounded)| !is_bounded);
    Faults::default().forbid("the engine does not hold down", unbounded.map(|(name, _)| name))
}

pub(super) fn no_restart(host: &HostConfig) -> Faults {
    let policy = host.restart_policy.name.as_str();
    Faults::default()
        .require(matches!(policy, "" | "no"), format!("the engine restarts it ({policy})"))
}

pub(super) fn mounts(
    container: &ContainerAnswer,
    planned: &BTreeSet<PlannedMount>,
    tmpfs: &BTreeSet<&str>,
    plain_volumes: &BTreeSet<String>,
) -> Faults {
    let actual = container.mounts.iter().map(|mount| {
        PlannedMount::new(
            mount.name.as_ref().unwrap_or(&mount.source),
            &mount.destination,
            mount.writable,
        )
    });
    let (actual, host): (BTreeSet<_>, _) = (actual.collect(), &container.host_config);
    let volumes = container.mounts.iter().filter_map(|mount| mount.name.as_ref());
    let devices = host.devices.len() + host.device_requests.len() + host.device_cgroup_rules.len();
    Faults::default()
        .forbid("not planned", actual.difference(planned))
        .forbid("missing", planned.difference(&actual))
        .forbid(
            "not a plain volume of this instance",
            volumes.filter(|name| !plain_volumes.contains(*name)),
        )
        .forbid(
            "tmpfs not as planned",
            tmpfs.symmetric_difference(&host.tmpfs.keys().map(String::as_str).collect()),
        )
        .require(devices == 0, "it is given devices")
        .require(!host.masked_paths.is_empty(), "the kernel's files are not masked")
}

pub(super) fn networks<'a>(
    container: &ContainerAnswer,
    planned: impl Iterator<Item = &'a Network>,
) -> Faults {
    let planned: BTreeSet<_> = planned.map(|network| &network.name).collect();
    let actual = container.network_settings.networks.keys().collect();
    Faults::default()
        .forbid("not attached to", planned.difference(&actual))
        .forbid("also attached to", actual.difference(&planned))
}
