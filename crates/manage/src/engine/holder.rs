//! Reaches into volumes without running anything.

use anyhow::Result;

use super::{Engine, Lifetime};
use crate::compose::{Container, Mount};
use crate::runtime;
use crate::spec::InstanceName;

/// A container that is never started, with volumes mounted for the engine's archive requests.
pub(crate) struct Holder {
    pub(crate) container: String,
}

impl Holder {
    /// Each volume is a folder in here. Uploading to this folder can set a volume's own owner.
    pub(crate) const ROOT: &str = "/volumes";

    pub(crate) fn path(volume: &str) -> String {
        format!("{}/{volume}", Self::ROOT)
    }

    /// The volumes must exist. The caller removes the container.
    pub(crate) async fn create(
        engine: &Engine,
        instance: &InstanceName,
        volumes: &[String],
    ) -> Result<Self> {
        let image = runtime::Image::Helper.ensure(engine).await?;
        let mut container = Container::helper(instance, "holder", &image, &["hold"]);
        // The engine refuses uploads to a read-only root, even those that only touch volumes.
        container.read_only = false;
        let mounts = volumes.iter().map(|volume| Mount::volume(volume, &Self::path(volume)));
        container.volumes = mounts.map(Mount::without_copy).collect();
        Ok(Self { container: engine.create(&container, Lifetime::UntilRemoved).await? })
    }

    /// Lends `work` a holder, and removes it afterwards.
    pub(crate) async fn with<T>(
        engine: &Engine,
        instance: &InstanceName,
        volumes: &[String],
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let holder = Self::create(engine, instance, volumes).await?;
        let outcome = work(&holder).await;
        let removed = engine.remove(&holder.container).await;
        outcome.and_then(|value| removed.map(|()| value))
    }
}
