//! Ending an instance. It needs only the engine, so it works when Compose or `egress` does not.

use anyhow::{Context, Result};
use bollard::query_parameters::{ListNetworksOptions, StopContainerOptions};
use futures_util::future::{join_all, try_join_all};
use wire::layout::GRACE_SECONDS;

use super::{Instance, Member, kind_of};
use crate::engine::{found, labels, with_label};
use crate::plan::VolumeKind;

impl Instance {
    /// Leaves only the data and the state volume.
    pub(crate) async fn stop(&self) -> Result<()> {
        // Apps go first, so that they can finish what they are sending.
        join_all(self.apps().map(|app| self.end(app))).await;
        let others = self.containers.iter().map(async |member| {
            if member.role() == labels::EGRESS {
                self.end(member).await;
            }
            self.engine.remove(&member.id).await
        });
        join_all(others).await.into_iter().collect::<Result<()>>()?;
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
        let idle = self.helpers().filter(|helper| !helper.running);
        try_join_all(idle.map(|helper| self.engine.remove(&helper.id))).await.map(drop)
    }

    /// TERM, then KILL. A failure is left to the removal that follows, which forces it.
    async fn end(&self, member: &Member) {
        if member.running {
            let options = StopContainerOptions { t: Some(GRACE_SECONDS as i32), signal: None };
            let _forced_later = self.engine.docker.stop_container(&member.id, Some(options)).await;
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
