//! Removes what crashes and expiry left. It touches no data, and nothing without our labels.

use std::collections::BTreeSet;

use anyhow::Result;
use bollard::models::ImageSummary;
use bollard::query_parameters::{ListImagesOptions, ListNetworksOptions, RemoveImageOptions};
use model::plan::VolumeKind;
use model::spec::InstanceName;
use serde::Serialize;

use crate::engine::{Engine, labels, with_label};
use crate::instance::Instance;
use crate::lock::Lock;
use crate::{image, launch, runtime};

/// The names of what was removed.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Removed {
    pub(crate) containers: Vec<String>,
    pub(crate) networks: Vec<String>,
    pub(crate) volumes: Vec<String>,
    pub(crate) images: Vec<String>,
}

pub(crate) async fn collect(engine: &Engine) -> Result<Removed> {
    let (instances, networks) = tokio::try_join!(Instance::all(engine), networks(engine))?;
    let owners = networks.iter().map(|(owner, _)| owner);
    let names: BTreeSet<_> =
        instances.iter().map(|instance| &instance.name).chain(owners).collect();

    let mut removed = Removed::default();
    for name in names {
        // Whatever another command is working on is not left over.
        let Some(_lock) = Lock::try_acquire(engine, &name.project()).await? else { continue };
        // One that a newer `manage` made is not ours to judge.
        let Ok(before) = Instance::look_up(engine, name).await else { continue };
        tidy(&before).await?;
        let after = before.refresh().await?;
        // Before the images go that it was started from.
        after.complete_ledger().await;
        let containers = before
            .containers
            .iter()
            .filter(|old| after.containers.iter().all(|new| new.id != old.id));
        removed.containers.extend(containers.map(|member| name.resource(member.service())));
        let volumes = before
            .volumes
            .iter()
            .filter(|old| after.volumes.iter().all(|new| new.name != old.name));
        removed.volumes.extend(volumes.map(|volume| volume.name.clone()));
        removed.volumes.extend(before.strays.into_iter().filter(|old| !after.strays.contains(old)));
    }
    let left = self::networks(engine).await?;
    removed.networks = networks.difference(&left).map(|(_, network)| network.clone()).collect();
    removed.images = image::built::forget_one_offs(engine).await?;
    removed.images.extend(remove_images(engine).await?);
    image::remove_abandoned_contexts();
    Ok(removed)
}

async fn tidy(instance: &Instance) -> Result<()> {
    let is_in_use = instance.containers.iter().any(|member| member.running);
    if instance.has_volume(VolumeKind::Importing) || (instance.is_one_off() && !is_in_use) {
        return instance.remove().await;
    }
    let is_over = match instance.state(instance.engine.now().await?) {
        _ if instance.is_one_off() || instance.helpers().any(|helper| helper.running) => false,
        state if state.is_alive() => {
            instance.stored().await?.is_none_or(|stored| !launch::is_recorded(instance, &stored))
        }
        _ => true,
    };
    if is_over { instance.stop().await } else { instance.remove_idle_helpers().await }
}

async fn networks(engine: &Engine) -> Result<BTreeSet<(InstanceName, String)>> {
    let options = ListNetworksOptions { filters: with_label(labels::INSTANCE) };
    let networks = engine.docker.list_networks(Some(options)).await?.into_iter();
    Ok(networks
        .filter_map(|network| {
            Some((network.labels?.get(labels::INSTANCE)?.parse().ok()?, network.name?))
        })
        .collect())
}

async fn remove_images(engine: &Engine) -> Result<Vec<String>> {
    let options = ListImagesOptions { filters: with_label(labels::RUNTIME), ..Default::default() };
    let mut images = engine.docker.list_images(Some(options)).await?;
    // A prepared image must go before the one that it was made from can.
    images.sort_by_key(|summary| !image::is_prepared(summary));
    let mut removed = Vec::new();
    for summary in &images {
        if is_obsolete(engine, summary).await? {
            let name = tags(summary).next().unwrap_or(&summary.id);
            // The engine refuses while a container uses it, and then it should stay.
            let gone = engine.docker.remove_image(name, None::<RemoveImageOptions>, None).await;
            removed.extend(gone.is_ok().then(|| name.clone()));
        }
    }
    Ok(removed)
}

async fn is_obsolete(engine: &Engine, summary: &ImageSummary) -> Result<bool> {
    // An image that somebody built on one of ours has our labels too.
    if tags(summary).any(|tag| !tag.starts_with("paddock-")) {
        return Ok(false);
    }
    let is_current = summary.labels.get(labels::RUNTIME).is_some_and(|hash| hash == runtime::HASH);
    Ok(!is_current
        || tags(summary).next().is_none()
        || image::has_lost_its_source(engine, summary).await?)
}

fn tags(summary: &ImageSummary) -> impl Iterator<Item = &String> {
    summary.repo_tags.iter().filter(|tag| *tag != "<none>:<none>")
}
