//! Finding and ending instances. Ending needs only the engine, so it works when Compose or `egress` does not.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{
    Container, HeadStart, Instances, Parts, PlacementRequest, Reservation, Role, Snapshot,
    StartCheck, Unreleased, VolumeInfo, Volumes,
};
use bollard::query_parameters::{ListNetworksOptions, StopContainerOptions};
use futures_util::future::{join_all, try_join_all};
use model::plan::{Launch, Plan, VolumeKind};
use model::spec::InstanceName;
use report::events;
use wire::layout::GRACE_SECONDS;

use crate::containers::ComposeProject;
use crate::containers::helpers::KEEPER;
use crate::engine::errors::found;
use crate::engine::{Engine, Lifetime, literal_yaml};
use crate::own_images::OwnImage;
use crate::placement::DockerPlacement;
use crate::{labels, launch, listing};

/// It closes its tunnels sooner by itself, and records them.
const EGRESS_GRACE_SECONDS: u64 = 1;

#[async_trait]
impl Instances for Engine {
    async fn list(&self) -> Result<Vec<Snapshot>> {
        listing::all(self).await
    }

    async fn observe(&self, name: &InstanceName, parts: Parts) -> Result<Snapshot> {
        listing::one(self, name, parts).await
    }

    async fn networks(&self) -> Result<BTreeSet<(InstanceName, String)>> {
        let options = ListNetworksOptions { filters: labels::filter(labels::INSTANCE) };
        let networks = self.docker.list_networks(Some(options)).await?.into_iter();
        Ok(networks
            .filter_map(|it| Some((it.labels?.get(labels::INSTANCE)?.parse().ok()?, it.name?)))
            .collect())
    }

    async fn place(&self, plan: &Plan, request: PlacementRequest<'_>) -> Result<Reservation> {
        launch::place(self, plan, request).await
    }

    async fn ensure(
        &self,
        launch: &Launch,
        head_start: HeadStart,
        may_start: StartCheck<'_>,
    ) -> Result<Unreleased> {
        launch::ensure(self, launch, head_start, may_start).await
    }

    async fn halt(&self, instance: &Snapshot) -> Result<()> {
        join_all(instance.members().map(|member| end(self, member))).await.into_iter().collect()
    }

    async fn tidy(&self, instance: &Snapshot) -> Result<()> {
        if let Err(error) = keep_prunable_volumes(self, instance).await {
            events::warn(format!("`docker volume prune` could delete its data: {error:#}"));
        }
        let others = instance.containers.iter().filter(|it| !is_keeper(it));
        let removals = join_all(others.map(|it| self.remove_container(&it.id))).await;
        removals.into_iter().collect::<Result<()>>()?;
        remove_networks_and(self, instance, VolumeInfo::is_transient).await
    }

    async fn remove(&self, instance: &Snapshot) -> Result<()> {
        try_join_all(instance.containers.iter().map(|it| self.remove_container(&it.id))).await?;
        let last = [VolumeKind::State, VolumeKind::Importing].map(|kind| kind.of(&instance.name));
        remove_networks_and(self, instance, |volume| !last.contains(&volume.name)).await?;
        for name in last {
            if instance.volume(&name).is_some() {
                self.remove_volumes(&instance.name, &[name]).await?;
            }
        }
        Ok(())
    }

    async fn remove_idle_helpers(&self, instance: &Snapshot) -> Result<()> {
        let idle = instance.helpers().filter(|helper| !helper.running && !is_keeper(helper));
        try_join_all(idle.map(|helper| self.remove_container(&helper.id))).await.map(drop)
    }

    fn render(&self, launch: &Launch) -> Result<String> {
        Ok(literal_yaml(&ComposeProject::new(launch, &DockerPlacement::of(launch)?).to_json()?))
    }
}

/// TERM, then KILL. If the engine fails at that, a removal forces it.
async fn end(engine: &Engine, member: &Container) -> Result<()> {
    let grace = if member.role == Some(Role::App) { GRACE_SECONDS } else { EGRESS_GRACE_SECONDS };
    let options = StopContainerOptions { t: Some(grace as i32), signal: None };
    match found(engine.docker.stop_container(&member.id, Some(options)).await) {
        Ok(_) => Ok(()),
        Err(_) => engine.remove_container(&member.id).await,
    }
}

/// Removes the instance's networks, its strays, and the volumes that are `chosen`.
async fn remove_networks_and(
    engine: &Engine,
    instance: &Snapshot,
    chosen: impl Fn(&VolumeInfo) -> bool,
) -> Result<()> {
    let mut volumes = instance.strays.clone();
    volumes.extend(instance.volumes.iter().filter(|it| chosen(it)).map(|it| it.name.clone()));
    let networks = async {
        let options = ListNetworksOptions { filters: labels::filter_for(&instance.name) };
        let networks = engine.docker.list_networks(Some(options)).await?;
        try_join_all(networks.into_iter().map(|network| async move {
            let removed = engine.docker.remove_network(&network.id.unwrap_or_default()).await;
            let name = network.name.unwrap_or_default();
            found(removed).with_context(|| format!("cannot remove the network {name}"))
        }))
        .await
    };
    tokio::try_join!(networks, engine.remove_volumes(&instance.name, &volumes)).map(drop)
}

/// A volume's options never change, so one that was made without the option that keeps `prune` away
/// needs a container that refers to it.
async fn keep_prunable_volumes(engine: &Engine, instance: &Snapshot) -> Result<()> {
    let is_data = |volume: &VolumeInfo| volume.kind.is_some() && !volume.is_transient();
    let exposed = instance.volumes.iter().filter(|volume| volume.is_prunable && is_data(volume));
    let exposed: Vec<_> = exposed.map(|volume| volume.name.clone()).collect();
    if exposed.is_empty() || instance.is_one_off() || instance.helpers().any(is_keeper) {
        return Ok(());
    }
    let keeper = OwnImage::Helper.helpers(engine, &instance.name).await?.keeper(&exposed);
    engine.create(&keeper, Lifetime::UntilRemoved).await.map(drop)
}

fn is_keeper(container: &Container) -> bool {
    container.role == Some(Role::Helper) && container.service == KEEPER
}
