//! Settings that are each valid but cannot hold together.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use wire::layout::PROXY_PORT;

use crate::spec::{Size, Spec};

pub(super) fn check(spec: &Spec) -> Result<()> {
    ensure!(spec.limits.memory >= Size::mebibytes(16), "the memory limit must be 16m or more");
    if let Some(name) = spec.secrets.keys().find(|name| spec.pass_env.contains(name)) {
        bail!(
            "{name} is in both `secrets` and `pass_env`, which would hand the app its real value"
        );
    }
    for token in spec.forwards.values().filter_map(|forward| forward.token.as_ref()) {
        let key = &token.key;
        ensure!(!spec.pass_env.contains(key), "{key} signs tokens, so `pass_env` must not list it");
    }

    let services: BTreeSet<_> = spec.services.iter().map(|service| service.name.as_str()).collect();
    for ours in ["egress", "host-forward"] {
        ensure!(!services.contains(ours), "a service cannot be named `{ours}`, which is Paddock's");
    }
    let mut ports = BTreeSet::from([PROXY_PORT, 53]);
    ports.extend(spec.transparent.then_some(443));
    for (name, forward) in &spec.forwards {
        ensure!(!services.contains(name.as_str()), "forwards.{name}: a service has that name");
        let port = forward.port;
        ensure!(
            ports.insert(port),
            "forwards.{name}: port {port} is taken by the proxy or another forward"
        );
    }
    Ok(())
}
