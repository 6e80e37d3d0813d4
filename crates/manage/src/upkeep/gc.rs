//! Removes what crashes and expiry left. It touches no data, and nothing that is not ours.

use std::collections::BTreeSet;

use anyhow::Result;
use backend::SharedBackend;
use model::plan::VolumeKind;
use serde::Serialize;

use crate::data::complete_ledger;
use crate::instance::Instance;

/// The names of what was removed.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Removed {
    pub(crate) containers: Vec<String>,
    pub(crate) networks: Vec<String>,
    pub(crate) volumes: Vec<String>,
    pub(crate) images: Vec<String>,
}

pub(crate) async fn collect(backend: &SharedBackend) -> Result<Removed> {
    let (instances, networks) = tokio::try_join!(Instance::all(backend), backend.networks())?;
    let owners = networks.iter().map(|(owner, _)| owner);
    let names: BTreeSet<_> =
        instances.iter().map(|instance| &instance.name).chain(owners).collect();

    let mut removed = Removed::default();
    for name in names {
        // Whatever another command is working on is not left over.
        let Some(_lock) = backend.try_lock(&name.project()).await? else { continue };
        // One that a newer `manage` made is not ours to judge.
        let Ok(before) = Instance::look_up(backend, name).await else { continue };
        tidy(&before).await?;
        let after = before.refresh().await?;
        // Before the images go that it was started from.
        complete_ledger(&after).await;
        let containers = before
            .containers
            .iter()
            .filter(|old| after.containers.iter().all(|new| new.id != old.id));
        removed.containers.extend(containers.map(|member| name.resource(&member.service)));
        let volumes = before
            .volumes
            .iter()
            .filter(|old| after.volumes.iter().all(|new| new.name != old.name));
        removed.volumes.extend(volumes.map(|volume| volume.name.clone()));
        removed
            .volumes
            .extend(before.strays.iter().filter(|old| !after.strays.contains(old)).cloned());
    }
    let left = backend.networks().await?;
    removed.networks = networks.difference(&left).map(|(_, network)| network.clone()).collect();
    removed.images = backend.remove_unused_images().await?;
    Ok(removed)
}

async fn tidy(instance: &Instance) -> Result<()> {
    let is_in_use = instance.containers.iter().any(|member| member.running);
    if instance.has_volume(VolumeKind::Importing) || (instance.is_one_off() && !is_in_use) {
        return instance.remove().await;
    }
    let is_over = match instance.state(instance.backend.now().await?) {
        _ if instance.is_one_off() || instance.helpers().any(|helper| helper.running) => false,
        state if state.is_alive() => {
            instance.stored().await?.is_none_or(|stored| !instance.is_described_by(&stored.record))
        }
        _ => true,
    };
    if is_over {
        instance.stop().await
    } else {
        instance.backend.remove_idle_helpers(instance).await
    }
}
