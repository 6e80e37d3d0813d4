//! `allow` and `revoke`.

use anyhow::{Context, Result};
use egress_policy::Allowlist;

use super::Egress;

impl Egress {
    /// Nothing is granted that is not stored.
    pub(super) async fn allow(&self, named: Allowlist) -> Result<()> {
        let mut changes = self.store.read_changes()?;
        changes.set(named.iter().cloned(), true);
        let hosts = self.hosts.list().iter().chain(named.iter()).cloned().collect();
        self.store.show_hosts(&hosts)?;
        self.store.write_changes(&changes)?;
        self.hosts.replace(hosts).await;
        self.questions.release(&named);
        Ok(())
    }

    /// It takes effect first, since the app may have filled the disk.
    pub(super) async fn revoke(&self, named: Allowlist) -> Result<()> {
        let hosts: Allowlist =
            self.hosts.list().iter().filter(|host| !named.contains(host)).cloned().collect();
        self.questions.refuse(&named);
        self.hosts.replace(hosts.clone()).await;
        let _grants_nothing = self.store.show_hosts(&hosts);
        let stored = self.store.read_changes().and_then(|mut changes| {
            changes.set(named.iter().cloned(), false);
            self.store.write_changes(&changes).or_else(|_| self.store.note_revoked(&named))
        });
        stored.context("it is revoked for now, but that cannot be stored; repeat it later")
    }
}
