//! Decides whether a one-off can do without networks of its own, which take longer than all else.

use std::fs;
use std::net::IpAddr;

use anyhow::Result;
use bollard::models::SystemInfo;
use model::plan::{NAME_FILES, Plan, PlannedService};

use super::networks::MASQUERADE;
use crate::engine::{Engine, errors};
use crate::placement::DEFAULT_BRIDGE;

/// The engine looks up what lies behind this stub by itself.
const SYSTEMD_RESOLVED: &str = "127.0.0.53";

pub(super) async fn suits(engine: &Engine, plan: &Plan) -> Result<bool> {
    Ok(fits_on_loopback(plan)
        && can_lend_sockets(engine.info().await?)
        && default_bridge_leads_out(engine).await?)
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

async fn default_bridge_leads_out(engine: &Engine) -> Result<bool> {
    let resolvers = || fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    if !engine.endpoint.is_local() || !reach_the_default_bridge(&resolvers()) {
        return Ok(false);
    }
    let bridge = errors::found(engine.docker.inspect_network(DEFAULT_BRIDGE, None).await)?;
    Ok(bridge.and_then(|it| it.options?.remove(MASQUERADE)).as_deref() == Some("true"))
}

/// There, the engine puts a public resolver in place of those on the host's loopback.
fn reach_the_default_bridge(resolv_conf: &str) -> bool {
    let servers = resolv_conf.lines().filter_map(|it| Some(it.strip_prefix("nameserver")?.trim()));
    let servers = Vec::from_iter(servers);
    let is_elsewhere =
        |server: &&str| matches!(server.parse(), Ok(IpAddr::V4(at)) if !at.is_loopback());
    servers == [SYSTEMD_RESOLVED] || (!servers.is_empty() && servers.iter().all(is_elsewhere))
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
            ("# nameserver 127.0.0.1\nnameserver 127.0.0.53\noptions edns0\n", true),
            ("nameserver 127.0.0.1\n", false),
            ("nameserver 127.0.0.1\nnameserver 192.0.2.53\n", false),
            ("nameserver 2001:db8::53\n", false),
            ("", false),
        ] {
            assert_eq!(reach_the_default_bridge(file), is_reached, "{file}");
        }
    }
}
