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

use super::Instance;
use crate::engine::labels::{self, Labels};
use crate::engine::{Engine, found, has_status};
use crate::error::Hint;
use crate::plan::VolumeKind;
use crate::spec::InstanceName;

const ATTEMPTS: usize = 50;
const PAUSE: Duration = Duration::from_millis(100);

/// One that exists stays as it is.
pub(crate) async fn create_volume(
    engine: &Engine,
    instance: &InstanceName,
    name: &str,
    labels: Labels,
) -> Result<Volume> {
    let request = VolumeCreateRequest {
        name: Some(name.to_owned()),
        driver: Some("local".to_owned()),
        labels: Some(labels.into_iter().collect()),
        ..VolumeCreateRequest::default()
    };
    loop {
        let volume = engine.docker.create_volume(request.clone()).await;
        let volume = volume.with_context(|| format!("cannot create the volume {name}"))?;
        // The engine hands back any volume of that name, and one with options can be a host folder.
        let owner = volume.labels.get(labels::INSTANCE).map(String::as_str);
        if owner != Some(instance.as_str()) || !volume.options.is_empty() {
            return Err(anyhow!("a volume named {name} exists and is not Paddock's")
                .hint("choose another name for the instance, or remove that volume"));
        }
        if !is_stray(&volume) {
            return Ok(volume);
        }
        Instance::empty(engine, instance).remove_volume(name).await?;
    }
}

pub(crate) fn kind_of(volume: &Volume) -> Option<VolumeKind> {
    serde_json::from_value(volume.labels.get(labels::KIND)?.as_str().into()).ok()
}

pub(super) fn is_stray(volume: &Volume) -> bool {
    volume.labels.get(labels::ROLE).is_some_and(|role| role == labels::HELPER)
}

impl Instance {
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
                    self.refresh().await?.remove_idle_helpers().await?;
                }
                other => {
                    let failure = || format!("cannot remove the volume {name}");
                    return other.map(drop).with_context(failure);
                }
            }
        }
    }
}
