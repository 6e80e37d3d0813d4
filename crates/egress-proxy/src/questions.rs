//! The unlisted hosts to which connections wait for `allow` or `revoke`. Waiting grants nothing:
//! when it ends, the list decides as it always does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use egress_policy::{Allowlist, Hostname};
use tokio::sync::watch;
use wire::egress::Waiting;

use crate::{lock, unix_time};

/// More than anyone would read.
const MAX_HOSTS: usize = 32;
/// They count as tunnels, and must leave most of those to the listed hosts.
const MAX_CONNECTIONS: usize = 256;

/// By default nothing is asked.
#[derive(Default)]
pub struct Questions(Mutex<Table>);

/// One connection's place among those that wait.
pub(crate) struct Question(watch::Receiver<()>);

#[derive(Default)]
struct Table {
    is_on: bool,
    /// The operator has said no to these.
    refused: BTreeSet<Hostname>,
    /// With the Unix milliseconds at which each was first asked.
    open: BTreeMap<Hostname, (u64, watch::Sender<()>)>,
}

impl Questions {
    pub fn configure(&self, is_on: bool, refused: BTreeSet<Hostname>) {
        let mut table = lock(&self.0);
        table.open.retain(|host, _| is_on && !refused.contains(host));
        (table.is_on, table.refused) = (is_on, refused);
    }

    /// For hosts that have just been listed.
    pub fn release(&self, listed: &Allowlist) {
        lock(&self.0).open.retain(|host, _| !listed.contains(host));
    }

    /// They are not asked about again.
    pub fn refuse(&self, hosts: &Allowlist) {
        let mut table = lock(&self.0);
        table.refused.extend(hosts.iter().cloned());
        table.open.retain(|host, _| !hosts.contains(host));
    }

    /// The longest waiting first.
    pub fn waiting(&self) -> Vec<Waiting> {
        let describe = |(host, (since, waiters)): (&Hostname, &(u64, watch::Sender<()>))| Waiting {
            host: host.to_string(),
            since: *since,
            connections: waiters.receiver_count(),
        };
        let mut all = Vec::from_iter(lock(&self.0).open.iter().map(describe));
        all.retain(|waiting| waiting.connections > 0);
        all.sort_by_key(|waiting| waiting.since);
        all
    }

    pub(crate) fn is_on(&self) -> bool {
        lock(&self.0).is_on
    }

    pub(crate) fn would_ask(&self, host: &Hostname) -> bool {
        let table = lock(&self.0);
        table.is_on && host.could_be_public() && !table.refused.contains(host)
    }

    /// `None` if the host is not asked about, or too much waits already.
    pub(crate) fn ask(&self, host: &Hostname) -> Option<Question> {
        if !self.would_ask(host) {
            return None;
        }
        let open = &mut lock(&self.0).open;
        open.retain(|_, (_, waiters)| !waiters.is_closed());
        let connections: usize = open.values().map(|(_, waiters)| waiters.receiver_count()).sum();
        if connections >= MAX_CONNECTIONS || (open.len() >= MAX_HOSTS && !open.contains_key(host)) {
            return None;
        }
        let first = || (unix_time().as_millis() as u64, watch::Sender::default());
        Some(Question(open.entry(host.clone()).or_insert_with(first).1.subscribe()))
    }
}

impl Question {
    pub(crate) async fn answered(&mut self) {
        // Nothing is ever sent: an answer drops the sender.
        self.0.changed().await.ok();
    }
}
