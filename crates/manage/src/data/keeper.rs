//! Keeps `docker volume prune` from the volumes that were made without the option that does so.
//!
//! A volume's options never change. But the engine also spares one that a container refers to.

use anyhow::Result;

use crate::compose::{Container, Mount};
use crate::engine::{Holder, Lifetime};
use crate::instance::{Instance, Member, kind_of};
use crate::runtime;

const JOB: &str = "keeper";

impl Instance {
    /// Makes the keeper, a helper that is never started, if it is needed and not there.
    pub(crate) async fn keep_old_volumes(&self) -> Result<()> {
        let exposed = self.volumes.iter().filter(|volume| {
            volume.options.is_empty() && kind_of(volume).is_some_and(|kind| !kind.is_transient())
        });
        let mounts = exposed.map(|it| Mount::volume(&it.name, &Holder::path(&it.name)));
        let mounts: Vec<_> = mounts.map(Mount::without_copy).collect();
        if mounts.is_empty() || self.is_one_off() || self.helpers().any(Member::is_keeper) {
            return Ok(());
        }
        let image = runtime::Image::Helper.ensure(&self.engine).await?;
        let keeper = Container::helper(&self.name, JOB, &image, &["hold"]);
        let keeper = Container { volumes: mounts, ..keeper };
        self.engine.create(&keeper, Lifetime::UntilRemoved).await.map(drop)
    }
}

impl Member {
    pub(crate) fn is_keeper(&self) -> bool {
        self.role() == crate::engine::labels::HELPER && self.service() == JOB
    }
}
