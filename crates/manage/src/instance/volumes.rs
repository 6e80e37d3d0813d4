//! Creates and removes an instance's volumes.
//!
//! The engine goes on creating a helper after the command that asked for it was killed, and lists
//! it only once it is whole. Such a helper holds its volumes unseen, and if they are gone by then,
//! the engine makes them anew. Those are strays: they have the helper's labels, and are empty.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bollard::models::{Volume, VolumeCreateRequest};
use bollard::query_parameters::RemoveVolumeOptions;
use futures_util::future::try_join_all;
use model::plan::VolumeKind;
use model::spec::InstanceName;
use report::Hint;

use crate::engine::labels::{Labels, self};
use crate::engine::{Engine, found, has_status};
use super::Instance;

/// It changes nothing, but no kind of `prune` takes a volume that has an option.
const NO_QUOTA: (&str, &str) = ("size", "0");
const ATTEMPTS: usize = 50;
const PAUSE: Duration = Duration::from_millis(100);

/// One that exists stays as it is.
pub(crate) async fn create_volume(
    engine: &Engine,
    instance: &InstanceName,
    name: &str,
    labels: Labels,
) -> Result<Volume> {
    let labels = labels.into_iter().collect();
    let options = [(NO_QUOTA.0.to_owned(), NO_QUOTA.1.to_owned())];
    let request = VolumeCreateRequest {
        name: Some(name.to_owned()),
        driver: Some("local".to_owned()),
        driver_opts: (!labels::is_one_off(&labels)).then(|| options.into()),
        labels: Some(labels),
        ..VolumeCreateRequest::default()
    };
    loop {
        let created = engine.docker.create_volume(request.clone()).await;
        created.with_context(|| format!("cannot create the volume {name}"))?;
        // After a restart and a prune, that answer lacks the labels and options of one that exists.
        let volume = engine.docker.inspect_volume(name).await;
        let volume = volume.with_context(|| format!("cannot look at the volume {name}"))?;
        // The engine hands back any volume of that name.
        let owner = volume.labels.get(labels::INSTANCE).map(String::as_str);
        if owner != Some(instance.as_str()) || !is_plain(&volume) {
            return Err(anyhow!("a volume named {name} exists and is not Paddock's")
                .hint("choose another name for the instance, or remove that volume"));
        }
        if !is_stray(&volume) {
            return Ok(volume);
        }
        Instance::empty(engine, instance).remove_volume(name).await?;
    }
}

/// Whether the engine keeps it in a folder of its own. Other options can make it a host folder.
fn is_plain(volume: &Volume) -> bool {
    volume.options.iter().all(|(key, value)| (key.as_str(), value.as_str()) == NO_QUOTA)
}

pub(crate) fn kind_of(volume: &Volume) -> Option<VolumeKind> {
    serde_json::from_value(volume.labels.get(labels::KIND)?.as_str().into()).ok()
}

pub(super) fn is_stray(volume: &Volume) -> bool {
    volume.labels.get(labels::ROLE).is_some_and(|role| role == labels::HELPER)
}

impl Instance {
    pub(crate) fn plain_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.iter().filter(|volume| is_plain(volume))
    }

    pub(crate) async fn remove_volumes(&self, names: &[String]) -> Result<()> {
        try_join_all(names.iter().map(|name| self.remove_volume(name))).await.map(drop)
    }

    async fn remove_volume(&self, name: &str) -> Result<()> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            match found(self.engine.bulk().remove_volume(name, None::<RemoveVolumeOptions>).await) {
                Err(in_use) if attempt < ATTEMPTS && has_status(&in_use, 409) => {
                    tokio::time::sleep(PAUSE).await;
                    self.refresh().await?.remove_helpers(|helper| !helper.running).await?;
                }
                other => {
                    let failure = || format!("cannot remove the volume {name}");
                    return other.map(drop).with_context(failure);
                }
            }
        }
    }
}
