//! Ending an instance. It needs only the engine, so it works when Compose or `egress` does not.

use anyhow::{Context, Result};
use bollard::query_parameters::{ListNetworksOptions, StopContainerOptions};
use futures_util::future::{join_all, try_join_all};
use model::plan::VolumeKind;
use report::events;
use wire::layout::GRACE_SECONDS;

use crate::engine::{found, labels, with_label};
use super::{Instance, Member, kind_of};

/// It closes its tunnels sooner by itself, and records them.
const EGRESS_GRACE_SECONDS: u64 = 1;

impl Instance {
    /// Leaves only the data and the state volume.
    pub(crate) async fn stop(&self) -> Result<()> {
        self.halt().await?;
        self.tidy().await
    }

    /// Ends the apps and `egress`. It needs neither the lock nor the list of volumes.
    ///
    /// All get TERM at once, so the way out closes however long an app takes.
    pub(crate) async fn halt(&self) -> Result<()> {
        join_all(self.members().map(|member| self.end(member))).await.into_iter().collect()
    }

    /// Removes what a halted instance no longer needs.
    pub(crate) async fn tidy(&self) -> Result<()> {
        self.keep_disk_endings().await;
        let ((), kept) = tokio::join!(self.save_logs(), self.keep_old_volumes());
        if let Err(error) = kept {
            events::warn(format!("`docker volume prune` could delete its data: {error:#}"));
        }
        let others = self.containers.iter().filter(|member| !member.is_keeper());
        let removals = others.map(|member| self.engine.remove(&member.id));
        join_all(removals).await.into_iter().collect::<Result<()>>()?;
        let transient = self
            .volumes
            .iter()
            .filter(|volume| kind_of(volume).is_some_and(VolumeKind::is_transient));
        let transient = transient.map(|volume| &volume.name).chain(&self.strays);
        let transient: Vec<_> = transient.cloned().collect();
        tokio::try_join!(self.remove_networks(), self.remove_volumes(&transient))?;
        Ok(())
    }

    /// Deletes everything, the data too.
    pub(crate) async fn remove(&self) -> Result<()> {
        try_join_all(self.containers.iter().map(|member| self.engine.remove(&member.id))).await?;
        // If this is cut short, what is left must still say what it is.
        let last = [VolumeKind::State, VolumeKind::Importing].map(|kind| kind.of(&self.name));
        let names =
            self.volumes.iter().map(|volume| &volume.name).filter(|name| !last.contains(name));
        let first: Vec<_> = names.chain(&self.strays).cloned().collect();
        tokio::try_join!(self.remove_networks(), self.remove_volumes(&first))?;
        for name in
            last.into_iter().filter(|name| self.volumes.iter().any(|volume| volume.name == *name))
        {
            self.remove_volumes(&[name]).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove_idle_helpers(&self) -> Result<()> {
        self.remove_helpers(|helper| !helper.running && !helper.is_keeper()).await
    }

    pub(super) async fn remove_helpers(&self, is_meant: impl Fn(&Member) -> bool) -> Result<()> {
        let meant = self.helpers().filter(|helper| is_meant(helper));
        try_join_all(meant.map(|helper| self.engine.remove(&helper.id))).await.map(drop)
    }

    /// TERM, then KILL. If the engine fails at that, a removal forces it.
    async fn end(&self, member: &Member) -> Result<()> {
        let grace = if member.role() == labels::APP { GRACE_SECONDS } else { EGRESS_GRACE_SECONDS };
        let options = StopContainerOptions { t: Some(grace as i32), signal: None };
        match found(self.engine.docker.stop_container(&member.id, Some(options)).await) {
            Ok(_) => Ok(()),
            Err(_) => self.engine.remove(&member.id).await,
        }
    }

    async fn remove_networks(&self) -> Result<()> {
        let options = ListNetworksOptions { filters: self.filter() };
        let networks = self.engine.docker.list_networks(Some(options)).await?;
        let removals = networks.iter().map(async |network| {
            let removed =
                self.engine.docker.remove_network(network.id.as_deref().unwrap_or_default()).await;
            let name = network.name.as_deref().unwrap_or_default();
            found(removed).with_context(|| format!("cannot remove the network {name}"))
        });
        try_join_all(removals).await.map(drop)
    }

    fn filter(&self) -> Option<std::collections::HashMap<String, Vec<String>>> {
        with_label(&format!("{}={}", labels::INSTANCE, self.name))
    }
}
