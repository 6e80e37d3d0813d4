//! `allow` and `revoke`: two stored sets over the configured hosts, which `egress` keeps.
//!
//! They take no turn at the instance's lock, and on a running instance they look at no volume.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backend::Lock;
use egress_policy::{HostChanges, Hostname};
use report::Hint;
use tokio::time::timeout;
use wire::egress::ControlRequest;
use wire::layout::HOST_CHANGES_FILE;

use super::stored::{HOST_FILES, HostSet, hosts_in};
use crate::instance::Instance;

const MOMENT: Duration = Duration::from_millis(400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostAction {
    Allow,
    Revoke,
}

/// How an instance stood before a change.
#[derive(Default)]
pub(crate) struct HostsBefore {
    pub(crate) listed: HostSet,
    /// It runs, and asks about unlisted hosts.
    pub(crate) asks: bool,
}

impl HostsBefore {
    /// What the change did to one host. An error is a warning that it did nothing.
    pub(crate) fn words(&self, host: &Hostname, action: HostAction) -> Result<String, String> {
        match (action, self.listed.contains(host)) {
            (HostAction::Allow, false) => Ok(format!("Allowed {host}")),
            (HostAction::Allow, true) => Ok(format!("{host} was allowed already")),
            (HostAction::Revoke, true) => Ok(format!("Revoked {host}")),
            (HostAction::Revoke, false) if self.asks => Ok(format!("Refused {host}")),
            (HostAction::Revoke, false) => Err(format!("{host} was not on the allowlist")),
        }
    }
}

impl Instance {
    /// Allows or revokes hosts, whether or not it runs. `self` need hold only the containers.
    pub(crate) async fn change_hosts(
        &self,
        named: &HostSet,
        action: HostAction,
    ) -> Result<HostsBefore> {
        let changed = self.change_either_way(named, action).await;
        changed.with_context(|| format!("cannot change the hosts of {}", self.name))
    }

    async fn change_either_way(&self, named: &HostSet, action: HostAction) -> Result<HostsBefore> {
        let mut failure = None;
        if self.has_running_egress() {
            match self.change_running(named, action).await {
                Err(error) => failure = Some(error),
                done => return done,
            }
        }
        let now = self.without_volumes().await?;
        // If it ended meanwhile, the change is still owed to its next start.
        if let Some(error) = failure.filter(|_| now.has_running_egress() || self.is_one_off()) {
            return Err(error);
        }
        if now.is_one_off() {
            return if action == HostAction::Allow {
                Err(has_no_network())
            } else {
                Ok(HostsBefore::default())
            };
        }
        let stopped = self.refresh().await?.existing()?;
        let before = stopped
            .change_stored(|changes| changes.set(named.clone(), action == HostAction::Allow))
            .await?;
        // An `egress` that starts from here on reads the change. One that started meanwhile is told.
        let now = self.without_volumes().await?;
        if now.has_running_egress() {
            now.change_running(named, action).await?;
        }
        Ok(HostsBefore { listed: before, asks: false })
    }

    /// For an instance whose `egress` serves nobody. Returns the list as it was.
    pub(crate) async fn change_stored(
        &self,
        change: impl FnOnce(&mut HostChanges),
    ) -> Result<HostSet> {
        let _lock = self.lock_hosts().await?;
        let (before, mut changes) = hosts_in(self.read_states(HOST_FILES).await?)?;
        change(&mut changes);
        self.write_state(HOST_CHANGES_FILE, changes.to_string().as_bytes()).await?;
        Ok(before)
    }

    /// What was allowed or revoked since `older` was read stays.
    pub(crate) async fn forget(&self, older: &HostChanges) -> Result<()> {
        self.refresh().await?.change_stored(|changes| changes.forget(older)).await.map(drop)
    }

    /// It reads nothing, so it mends a file that is damaged.
    pub(crate) async fn forget_host_changes(&self) -> Result<()> {
        let _lock = self.lock_hosts().await?;
        self.write_state(HOST_CHANGES_FILE, HostChanges::default().to_string().as_bytes()).await
    }

    async fn change_running(&self, named: &HostSet, action: HostAction) -> Result<HostsBefore> {
        // A reset may be rewriting the file just now.
        let lock = timeout(MOMENT, self.lock_hosts()).await;
        let mut control = self.control().await?;
        let before = control.ask(&ControlRequest::Describe).await?;
        let hosts = named.iter().map(Hostname::to_string).collect();
        let request = if action == HostAction::Allow {
            ControlRequest::Allow { hosts }
        } else {
            ControlRequest::Revoke { hosts }
        };
        control.ask(&request).await?;
        drop(lock);
        // An `egress` of version 1 keeps only its list, which stored changes would overrule.
        if before.host_changes.is_none() {
            let whole = self.refresh().await?;
            if whole.read_state(HOST_CHANGES_FILE).await?.is_some() {
                whole
                    .change_stored(|changes| {
                        changes.set(named.clone(), action == HostAction::Allow)
                    })
                    .await?;
            }
        }
        let listed = before.hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?;
        Ok(HostsBefore { listed, asks: before.asks })
    }

    async fn lock_hosts(&self) -> Result<Box<dyn Lock>> {
        self.backend.lock(&format!("the hosts of {}", self.name)).await
    }
}

fn has_no_network() -> anyhow::Error {
    anyhow!("it was started with no hosts, so it has no network at all")
        .hint("start it again with --allow, or from Python with allow=[]; from then on, `allow` can add to the list")
}
