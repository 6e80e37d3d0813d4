//! The allowlist while it is in use.

use std::collections::BTreeMap;
use std::sync::Mutex;

use egress_policy::{Allowlist, Denial, Hostname, Listed, Target};
use tokio::sync::watch;

use crate::lock;

#[derive(Default)]
pub struct Hosts(Mutex<Table>);

/// Held by every tunnel from its check to its close, so that a revocation reaches it and can wait
/// for it.
pub(crate) struct Lease(watch::Receiver<()>);

#[derive(Default)]
struct Table {
    list: Allowlist,
    lessors: BTreeMap<Hostname, watch::Sender<()>>,
}

impl Hosts {
    pub fn new(list: Allowlist) -> Self {
        Self(Mutex::new(Table { list, lessors: BTreeMap::new() }))
    }

    pub fn list(&self) -> Allowlist {
        lock(&self.0).list.clone()
    }

    /// Returns once no tunnel is open to a host that `list` lacks.
    pub async fn replace(&self, list: Allowlist) {
        self.replace_and_interrupt(list, &[]).await;
    }

    /// The same, and also ends the tunnels that are open to `interrupted`.
    pub async fn replace_and_interrupt(&self, list: Allowlist, interrupted: &[Hostname]) {
        let must_end = |host: &Hostname| !list.contains(host) || interrupted.contains(host);
        let revoked: Vec<_> = {
            let mut state = lock(&self.0);
            let revoked = state.lessors.extract_if(.., |host, _| must_end(host)).collect();
            state.list = list;
            revoked
        };
        revoked.iter().for_each(|(_, lessor)| lessor.send_replace(()));
        for (_, lessor) in revoked {
            lessor.closed().await;
        }
    }

    pub(crate) fn contains(&self, host: &Hostname) -> bool {
        lock(&self.0).list.contains(host)
    }

    pub(crate) fn check(&self, target: Target) -> Result<(Listed, Lease), Denial> {
        let mut state = lock(&self.0);
        let listed = state.list.check(target)?;
        let lease = Lease(state.lessors.entry(listed.host().clone()).or_default().subscribe());
        Ok((listed, lease))
    }
}

impl Lease {
    pub async fn revoked(&mut self) {
        // An error means that the list itself is gone, which ends the lease as well.
        self.0.changed().await.ok();
    }
}
