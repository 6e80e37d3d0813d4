//! The allowlist while it is in use.

use std::collections::BTreeMap;
use std::sync::Mutex;

use egress_policy::{Allowlist, Denial, Hostname, Listed, Target};

use crate::lease::{Lease, Lessor};
use crate::lock;

#[derive(Default)]
pub struct Hosts(Mutex<Table>);

#[derive(Default)]
struct Table {
    list: Allowlist,
    lessors: BTreeMap<Hostname, Lessor>,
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
            let lessors = state.lessors.extract_if(.., |host, _| must_end(host));
            let revoked = lessors.map(|(_, lessor)| lessor.revoke()).collect();
            state.list = list;
            revoked
        };
        for all_ended in revoked {
            all_ended.await;
        }
    }

    pub(crate) fn contains(&self, host: &Hostname) -> bool {
        lock(&self.0).list.contains(host)
    }

    pub(crate) fn check(&self, target: Target) -> Result<(Listed, Lease), Denial> {
        let mut state = lock(&self.0);
        let listed = state.list.check(target)?;
        let lease = state.lessors.entry(listed.host().clone()).or_default().lease();
        Ok((listed, lease))
    }
}
