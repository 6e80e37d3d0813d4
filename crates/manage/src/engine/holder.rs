//! Reaches into volumes without running anything.

use anyhow::Result;
use model::spec::InstanceName;

use crate::compose::{Container, Mount};
use crate::runtime;
use super::{Engine, Lifetime};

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

    /// Lends `work` a holder of the volumes, which must exist, and removes it afterwards.
    pub(crate) async fn with<T, Work: Future<Output = Result<T>>>(
        engine: &Engine,
        instance: &InstanceName,
        volumes: &[String],
        work: impl FnOnce(Self) -> Work,
    ) -> Result<T> {
        let image = runtime::Image::Helper.ensure(engine).await?;
        let mut container = Container::helper(instance, "holder", &image, &["hold"]);
        // The engine refuses uploads to a read-only root, even those that only touch volumes.
        container.read_only = false;
        let mounts = volumes.iter().map(|volume| Mount::volume(volume, &Self::path(volume)));
        container.volumes = mounts.map(Mount::without_copy).collect();
        let container = engine.create(&container, Lifetime::UntilRemoved).await?;
        let outcome = work(Self { container: container.clone() }).await;
        let removed = engine.remove(&container).await;
        outcome.and_then(|value| removed.map(|()| value))
    }
}
