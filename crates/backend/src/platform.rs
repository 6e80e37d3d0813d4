//! What a back end can enforce, and its clock and disk.

use anyhow::Result;
use async_trait::async_trait;
use model::plan::{Purpose, Wiring};
use model::spec::Spec;
use report::text::BinaryBytes;
use wire::disk::Disk;

#[async_trait]
pub trait Platform: Send + Sync {
    /// Its kind, version and address, for `doctor`.
    async fn describe(&self) -> Result<String>;

    fn wiring(&self) -> Wiring {
        Wiring::Bridges
    }

    /// For `doctor`: what else it needs, by name, and what it found of that.
    async fn requirements(&self) -> Vec<(&'static str, Result<String>)> {
        Vec::new()
    }

    /// Fails unless it can run a sandbox of this kind with every protection in force.
    async fn require_protections(&self, purpose: Purpose) -> Result<()>;

    /// Fails unless it can mount this machine's folders.
    fn require_host_folders(&self) -> Result<()>;

    /// The spec with limits that it takes. It fails for a setting that it cannot honour.
    async fn fit(&self, spec: Spec) -> Result<Spec>;

    /// Unix seconds, by the clock that its containers keep their deadlines by.
    async fn now(&self) -> Result<u64>;

    /// The disk that holds the volumes, if they share one. One that is too full to be measured gives
    /// [`DiskFull`].
    async fn disk(&self) -> Result<Option<Disk>>;

    /// The same, if it costs next to nothing.
    async fn disk_at_hand(&self) -> Option<Disk>;
}

#[derive(Debug, thiserror::Error)]
#[error("the engine's disk has no space or no inodes left")]
pub struct DiskFull;

/// What `disk` is short of, if it is below its floor.
pub fn shortage(disk: &Disk) -> Option<String> {
    let (Disk { size, free }, floor) = (disk, disk.floor());
    let space = (free.bytes < floor.bytes).then(|| {
        format!("space ({} free of {})", BinaryBytes(free.bytes), BinaryBytes(size.bytes))
    });
    let inodes = (free.files < floor.files)
        .then(|| format!("inodes ({} free of {})", free.files, size.files));
    let lacking: Vec<_> = space.into_iter().chain(inodes).collect();
    (!lacking.is_empty())
        .then(|| format!("the engine's disk is short of {}", lacking.join(" and ")))
}
