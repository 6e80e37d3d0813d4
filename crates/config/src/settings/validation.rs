//! Judges the merged settings as a whole: limits that are too low, and settings that cannot hold together.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Result, bail, ensure};
use model::plan::{self, HOST_FORWARD};
use model::spec::{Limits, ServiceName, Size, Spec};
use wire::layout::PROXY_PORT;

use crate::trust;
use crate::variables::is_settable;

pub(super) fn check(spec: &Spec) -> Result<()> {
    let Limits { memory, tmp, disk, .. } = spec.limits;
    for (key, size, least) in [("memory", memory, 16), ("tmp", tmp, 1), ("disk", disk, 1)] {
        ensure!(
            size >= Size::mebibytes(least),
            "the {key} limit must be {least}m or more; a number without a unit is bytes"
        );
    }
    if let Some(name) = spec.secrets.keys().find(|name| spec.pass_env.contains(name)) {
        bail!(
            "{name} is in both `secrets` and `pass_env`, which would hand the app its real value"
        );
    }
    for token in spec.tokens() {
        let key = &token.key;
        ensure!(!spec.pass_env.contains(key), "{key} signs tokens, so `pass_env` must not list it");
    }
    for name in spec.upstream_proxy.iter().flat_map(|proxy| &proxy.secret_variables) {
        ensure!(
            !spec.pass_env.contains(name),
            "{name} is part of the upstream proxy's login, so `pass_env` must not list it"
        );
    }

    check_trust(spec)?;
    check_names(spec)?;
    let mut ports = BTreeSet::from([PROXY_PORT, 53]);
    ports.extend(spec.transparent.then_some(443));
    for (name, forward) in &spec.forwards {
        let port = forward.port;
        ensure!(
            ports.insert(port),
            "forwards.{name}: port {port} is taken by the proxy or another forward"
        );
    }
    Ok(())
}

/// Refuses a proxy variable in `env` or `pass_env`: it would be shown as granted, but Paddock
/// overwrites it.
pub(super) fn ensure_settable(name: &str) -> Result<()> {
    ensure!(
        is_settable(name),
        "{name} always leads to the sandbox's own proxy; name one of yours in `upstream_proxy`"
    );
    Ok(())
}

/// Refuses variables that name trusted roots, which Paddock overwrites. Those in a stack's file are
/// overwritten silently, as the user may not be able to change it.
fn check_trust(spec: &Spec) -> Result<()> {
    if !spec.has_own_roots() {
        return Ok(());
    }
    let lone_app = spec
        .services
        .first()
        .filter(|it| spec.services.len() == 1 && it.name == ServiceName::app());
    for (name, _) in trust::variables() {
        ensure!(
            spec.pass_env.iter().all(|passed| passed.as_str() != name)
                && lone_app.is_none_or(|app| !app.env.contains_key(&name)),
            "with `secrets`, `rules` or `extra_ca`, {name} names the sandbox's own roots; add yours with `extra_ca`"
        );
    }
    Ok(())
}

/// The engine's resolver answers the instance's own names first, in any case of letters. An app
/// that took the name of the upstream proxy would be sent its password.
fn check_names(spec: &Spec) -> Result<()> {
    let fold = |name: &str| name.trim_end_matches('.').to_ascii_lowercase();
    let aliases = spec.services.iter().flat_map(|service| &service.aliases).map(String::as_str);
    let names = spec.services.iter().map(|service| service.name.as_str());
    let mut inside: BTreeSet<_> = names.chain(aliases).map(fold).collect();
    for ours in plan::egress_names(&spec.forwards).iter().map(String::as_str).chain([HOST_FORWARD])
    {
        ensure!(
            inside.insert(fold(ours)),
            "`{ours}` is the name of a forward or a part of Paddock, so nothing else can have it"
        );
    }
    let forwards = spec.forwards.values().filter_map(|forward| forward.host.as_deref());
    let proxy = spec.upstream_proxy.as_ref().map(|proxy| proxy.host.as_str());
    for host in forwards.chain(proxy) {
        ensure!(
            !inside.contains(&fold(host)),
            "`{host}` is also a name inside the instance; give its full name or address, or rename the other"
        );
    }
    let is_loopback = |host: &str| {
        host == "localhost" || host.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
    };
    ensure!(
        !proxy.is_some_and(is_loopback),
        "upstream_proxy: a container cannot reach the host's loopback; let the proxy listen on an address of the LAN"
    );
    Ok(())
}
