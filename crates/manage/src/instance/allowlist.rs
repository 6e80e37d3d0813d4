//! `allow` and `revoke`: two stored sets over the configured hosts, which `egress` keeps.
//!
//! They take no turn at the instance's lock, and on a running instance they look at no volume.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use egress_policy::{Allowlist, HostChanges, Hostname};
use report::Hint;
use tokio::time::timeout;
use wire::egress::Request;
use wire::layout::{ALLOWLIST_FILE, HOST_CHANGES_FILE, RECORD_FILE};

use crate::lock::Lock;
use super::{Instance, Record};

pub(crate) const HOST_FILES: [&str; 3] = [RECORD_FILE, HOST_CHANGES_FILE, ALLOWLIST_FILE];
const MOMENT: Duration = Duration::from_millis(400);

type Hosts = BTreeSet<Hostname>;

/// From the texts of [`HOST_CHANGES_FILE`] and [`ALLOWLIST_FILE`]. Version 1 kept only the latter,
/// and with neither, no host is in force.
pub(crate) fn host_changes(
    record: Option<&Record>,
    changes: Option<&str>,
    list: Option<&str>,
) -> Result<HostChanges> {
    let read = || match (changes, record) {
        (Some(text), _) => anyhow::Ok(text.parse()?),
        (None, Some(record)) => {
            let configured = Allowlist::from_iter(record.spec.hosts());
            Ok(HostChanges::between(&configured, &list.unwrap_or_default().parse()?))
        }
        (None, None) => Ok(HostChanges::default()),
    };
    read()
        .context("cannot read which hosts were allowed and revoked")
        .hint("`manage start --reset` forgets them")
}

/// The list in force and the changes behind it, from the contents of [`HOST_FILES`].
pub(crate) fn hosts_in(files: [Option<Vec<u8>>; 3]) -> Result<(Hosts, HostChanges)> {
    let [record, changes, list] = files.map(|file| file.map(String::from_utf8).transpose());
    let record = record?.map(|text| Record::parse(text.as_bytes())).transpose()?;
    let changes = host_changes(record.as_ref(), changes?.as_deref(), list?.as_deref())?;
    let configured = record.map(|record| record.spec.hosts()).unwrap_or_default();
    Ok((changes.over(&configured).iter().cloned().collect(), changes))
}

impl Instance {
    /// Allows or revokes hosts, whether or not it runs. Returns the list as it was.
    /// `self` need hold only the containers.
    pub(crate) async fn steer(&self, named: &Hosts, allow: bool) -> Result<Hosts> {
        let mut failure = None;
        if self.has_running_egress() {
            match self.steer_running(named, allow).await {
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
            return if allow { Err(has_no_network()) } else { Ok(Hosts::new()) };
        }
        let stopped = self.refresh().await?.existing()?;
        let before = stopped.change_stored(|changes| changes.set(named.clone(), allow)).await?;
        // An `egress` that starts from here on reads the change. One that started meanwhile is told.
        let now = self.without_volumes().await?;
        if now.has_running_egress() {
            now.steer_running(named, allow).await?;
        }
        Ok(before)
    }

    /// For an instance whose `egress` serves nobody. Returns the list as it was.
    pub(crate) async fn change_stored(
        &self,
        change: impl FnOnce(&mut HostChanges),
    ) -> Result<Hosts> {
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

    async fn steer_running(&self, named: &Hosts, allow: bool) -> Result<Hosts> {
        // A reset may be rewriting the file just now.
        let lock = timeout(MOMENT, self.lock_hosts()).await;
        let mut control = self.control().await?;
        let before = control.ask(&Request::Describe).await?;
        let hosts = named.iter().map(Hostname::to_string).collect();
        let request = if allow { Request::Allow { hosts } } else { Request::Revoke { hosts } };
        control.ask(&request).await?;
        drop(lock);
        // An `egress` of version 1 keeps only its list, which stored changes would overrule.
        if before.host_changes.is_none() {
            let whole = self.refresh().await?;
            if whole.read_state(HOST_CHANGES_FILE).await?.is_some() {
                whole.change_stored(|changes| changes.set(named.clone(), allow)).await?;
            }
        }
        Ok(before.hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?)
    }

    fn has_running_egress(&self) -> bool {
        self.egress().is_some_and(|egress| egress.running)
    }

    async fn lock_hosts(&self) -> Result<Lock> {
        Lock::acquire(&self.engine, &format!("the hosts of {}", self.name)).await
    }
}

fn has_no_network() -> anyhow::Error {
    anyhow!("it was started with no hosts, so it has no network at all")
        .hint("start it again with --allow; from then on, `allow` can add to the list")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_force(changes: Option<&str>, list: Option<&str>) -> Result<String> {
        // It configures api.example.com, and model.example.com for a secret.
        let record = Record::parse(include_bytes!("../../tests/formats/instance-v1.json"))?;
        let mut configured = record.spec.hosts();
        configured.insert("new.example.com".parse()?);
        Ok(host_changes(Some(&record), changes, list)?.over(&configured).to_string())
    }

    #[test]
    fn a_version_1_list_becomes_what_was_allowed_and_revoked() {
        let list = in_force(None, Some("b.example.com\nmodel.example.com\n")).unwrap();
        assert_eq!(list, "b.example.com\nmodel.example.com\nnew.example.com\n");
        assert_eq!(in_force(None, None).unwrap(), "new.example.com\n");
    }

    #[test]
    fn stored_changes_beat_that_list_and_the_last_line_for_a_host_holds() {
        let stored = "paddock host changes 1\n+b.example.com\n+c.example.com\n-api.example.com\n\
            -c.example.com\n\n\n";
        let list = in_force(Some(stored), Some("api.example.com\n")).unwrap();
        assert_eq!(list, "b.example.com\nmodel.example.com\nnew.example.com\n");
        for damaged in ["", "paddock host changes 2\n", "paddock host changes 1\napi.example.com\n"]
        {
            assert!(in_force(Some(damaged), None).is_err(), "{damaged}");
        }
    }
}
