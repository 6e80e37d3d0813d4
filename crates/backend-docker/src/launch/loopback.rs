//! Decides which networks a one-off can do without, since they take longer than all else.

use std::fs;
use std::net::IpAddr;

use anyhow::Result;
use backend::PlacementRequest;
use bollard::models::SystemInfo;
use model::plan::{NAME_FILES, Plan, PlannedService};

use super::networks::MASQUERADE;
use crate::engine::{Engine, errors};
use crate::placement::DEFAULT_BRIDGE;

/// Whether the app needs none.
pub(super) async fn suits(
    engine: &Engine,
    plan: &Plan,
    request: PlacementRequest<'_>,
) -> Result<bool> {
    Ok(!request.is_server && fits_on_loopback(plan) && can_lend_sockets(engine.info().await?))
}

/// Whether its `egress` fares on the engine's default bridge as it would on an uplink of its own.
pub(super) async fn may_share_an_uplink(
    engine: &Engine,
    request: PlacementRequest<'_>,
) -> Result<bool> {
    let resolvers = || fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    if request.has_upstream_proxy || !engine.endpoint.is_local() || !are_elsewhere(&resolvers()) {
        return Ok(false);
    }
    let bridge = errors::found(engine.docker.inspect_network(DEFAULT_BRIDGE, None).await)?;
    Ok(bridge.and_then(|it| it.options?.remove(MASQUERADE)).as_deref() == Some("true"))
}

/// A forward would take its port from the app's own servers. And `egress` knows an offline service
/// by its address, which on loopback the app can choose.
fn fits_on_loopback(plan: &Plan) -> bool {
    plan.one_off
        && plan.has_egress()
        && plan.runtime.is_none()
        && plan.forwards.is_empty()
        && plan.services.iter().all(|service| !service.offline && !has_own_name_file(service))
}

fn has_own_name_file(service: &PlannedService) -> bool {
    let mounts = service.host_mounts.iter().map(|mount| &mount.to);
    mounts.chain(service.files.iter().map(|file| &file.to)).any(|path| NAME_FILES.contains(path))
}

/// Another runtime may have a kernel of its own, and SELinux lets no container connect to another.
fn can_lend_sockets(info: &SystemInfo) -> bool {
    info.default_runtime.as_deref() == Some("runc")
        && !info.security_options.iter().flatten().any(|it| it.starts_with("name=selinux"))
}

/// On its default bridge, the engine replaces a resolver on the host's loopback with another.
fn are_elsewhere(resolv_conf: &str) -> bool {
    let servers = resolv_conf.lines().filter_map(|it| it.strip_prefix("nameserver"));
    let servers = Vec::from_iter(servers.map(|server| server.trim().parse()));
    !servers.is_empty()
        && servers.iter().all(|it| matches!(it, Ok(IpAddr::V4(at)) if !at.is_loopback()))
}

#[cfg(test)]
mod tests {
    use model::record::Record;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_plain_one_off_fits() {
        let record =
            Record::parse(include_bytes!("../../../manage/tests/formats/instance-v1.json"));
        let plan = record.unwrap().launch.unwrap().plan;
        let plain = Plan { one_off: true, forwards: [].into(), ..plan };
        assert!(fits_on_loopback(&plain));
        let changes: [fn(&mut Plan); 5] = [
            |plan| plan.one_off = false,
            |plan| plan.networks.clear(),
            |plan| plan.runtime = "runsc".parse().ok(),
            |plan| plan.forwards = serde_json::from_value(json!({"db": {"port": 5432}})).unwrap(),
            |plan| plan.services[0].offline = true,
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let mut plan = plain.clone();
            change(&mut plan);
            assert!(!fits_on_loopback(&plan), "{index}");
        }
    }

    #[test]
    fn sockets_are_lent_only_under_runc_and_without_selinux() {
        let can = |runtime: &str, option: &str| {
            let info = json!({"DefaultRuntime": runtime, "SecurityOptions": [option]});
            can_lend_sockets(&serde_json::from_value(info).unwrap())
        };
        assert!(can("runc", "name=apparmor"));
        assert!(!can("runc", "name=selinux") && !can("kata", "name=apparmor"));
    }

    #[test]
    fn a_resolver_that_the_default_bridge_would_lose_is_kept() {
        for (file, is_reached) in [
            ("search example.com\nnameserver\t192.0.2.53\r\nnameserver 192.0.2.54", true),
            ("# nameserver 127.0.0.1\nnameserver 192.0.2.53\noptions edns0\n", true),
            ("nameserver 127.0.0.53\n", false),
            ("nameserver 127.0.0.1\nnameserver 192.0.2.53\n", false),
            ("nameserver 2001:db8::53\n", false),
            ("", false),
        ] {
            assert_eq!(are_elsewhere(file), is_reached, "{file}");
        }
    }
}
