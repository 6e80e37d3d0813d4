//! What the engine must say of every container, an app's or ours.

use std::collections::BTreeSet;

use backend::{Faults, PlannedMount};

use super::answers::{ContainerAnswer, HostConfig};
use super::volumes::PlainVolumes;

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
        (
            "logs",
            host.log_config.driver == "none" || host.log_config.config.contains_key("max-size"),
        ),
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
    plain: &PlainVolumes,
) -> Faults {
    let actual = container.mounts.iter().map(|mount| {
        let source = mount.name.as_ref().map_or(&*mount.source, |name| plain.as_planned(name));
        PlannedMount::new(source, &mount.destination, mount.writable)
    });
    let (actual, host): (BTreeSet<_>, _) = (actual.collect(), &container.host_config);
    let volumes = container.mounts.iter().filter_map(|mount| mount.name.as_ref());
    let devices = host.devices.len() + host.device_requests.len() + host.device_cgroup_rules.len();
    Faults::default()
        .forbid("not planned", actual.difference(planned))
        .forbid("missing", planned.difference(&actual))
        .forbid("not a plain volume of this instance", volumes.filter(|name| !plain.contains(name)))
        .forbid(
            "tmpfs not as planned",
            tmpfs.symmetric_difference(&host.tmpfs.keys().map(String::as_str).collect()),
        )
        .require(devices == 0, "it is given devices")
        .require(!host.masked_paths.is_empty(), "the kernel's files are not masked")
}

/// The engine may list `none` as a network, and joins no other to a container that is on it.
pub(super) fn no_network(container: &ContainerAnswer) -> Faults {
    let (mode, attached) =
        (&container.host_config.network_mode, &container.network_settings.networks);
    Faults::default()
        .require(mode == "none", format!("its network is {mode}"))
        .forbid("attached to", attached.keys().filter(|name| *name != "none"))
}

pub(super) fn networks<'a>(
    container: &ContainerAnswer,
    planned: impl Iterator<Item = &'a str>,
) -> Faults {
    let planned: BTreeSet<_> = planned.collect();
    let actual = container.network_settings.networks.keys().map(String::as_str).collect();
    Faults::default()
        .forbid("not attached to", planned.difference(&actual))
        .forbid("also attached to", actual.difference(&planned))
}

#[cfg(test)]
mod tests {
    use bollard::models::Volume;
    use model::plan::Plan;
    use model::record::Record;
    use serde_json::{Value, json};

    use super::super::volumes::ANONYMOUS;
    use super::*;
    use crate::labels;

    fn answer(whole: Value) -> ContainerAnswer {
        ContainerAnswer::parse(whole).unwrap()
    }

    #[test]
    fn only_the_network_none_is_no_network() {
        let faults = |mode: &str, attached: &str| {
            let settings = json!({"Networks": {attached: {}}});
            no_network(&answer(
                json!({"HostConfig": {"NetworkMode": mode}, "NetworkSettings": settings}),
            ))
            .0
        };
        assert!(faults("none", "none").is_empty());
        assert_eq!(faults("none", "bridge"), ["attached to: bridge"]);
        assert_eq!(faults("container:other", "none"), ["its network is container:other"]);
    }

    #[test]
    fn logs_are_bounded_by_a_size_or_by_there_being_none() {
        let is_bounded = |config: Value| {
            let host = answer(json!({"HostConfig": {"LogConfig": config}})).host_config;
            !limits(&host).0.concat().contains("logs")
        };
        assert!(is_bounded(json!({"Type": "none"})));
        assert!(is_bounded(json!({"Type": "json-file", "Config": {"max-size": "5m"}})));
        assert!(!is_bounded(json!({"Type": "json-file"})));
    }

    /// Whether `volume` may be at a path for which an anonymous one is planned.
    fn passes_as_anonymous(volume: Volume, one_off: bool) -> bool {
        let record =
            Record::parse(include_bytes!("../../../manage/tests/formats/instance-v1.json"));
        let plan = Plan { one_off, ..record.unwrap().launch.unwrap().plan };
        let container = answer(json!({
            "Mounts": [{"Name": volume.name, "Destination": "/data", "RW": true}],
            "HostConfig": {"MaskedPaths": ["/proc/kcore"]},
        }));
        let planned = [PlannedMount::new(ANONYMOUS, "/data", true)].into();
        let plain = PlainVolumes::among(vec![volume], &plan);
        mounts(&container, &planned, &BTreeSet::new(), &plain).0.is_empty()
    }

    #[test]
    fn an_anonymous_volume_must_be_plain_and_made_with_the_one_off() {
        let sound = Volume {
            name: "3f".repeat(32),
            driver: "local".into(),
            labels: [(labels::ROLE.into(), labels::APP.into())].into(),
            ..Volume::default()
        };
        assert!(passes_as_anonymous(sound.clone(), true));
        assert!(!passes_as_anonymous(sound.clone(), false));
        for weak in [
            Volume { options: [("device".into(), "/etc".into())].into(), ..sound.clone() },
            Volume { driver: "sshfs".into(), ..sound.clone() },
            Volume { labels: [].into(), ..sound.clone() },
            Volume { name: "paddock-shop_state".into(), ..sound.clone() },
        ] {
            assert!(!passes_as_anonymous(weak.clone(), true), "{weak:?}");
        }
    }
}
