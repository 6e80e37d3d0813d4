//! What a back end can enforce, and its clock, disk and locks.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use model::plan::Purpose;
use model::spec::Spec;
use report::Step;
use report::text::BinaryBytes;
use tokio_util::sync::CancellationToken;
use wire::disk::Disk;

#[async_trait]
pub trait Platform: Send + Sync {
    /// Its kind, version and address, for `doctor`.
    async fn describe(&self) -> Result<String>;

    /// Fails unless it can run a sandbox of this kind with every protection in force.
    async fn require_protections(&self, purpose: Purpose) -> Result<()>;

    /// Fails unless it can mount this machine's folders.
    fn require_host_folders(&self) -> Result<()>;

    /// The spec with limits that it takes. It fails for a setting that it cannot honour.
    async fn fit(&self, spec: Spec) -> Result<Spec>;

    /// Unix seconds, by the clock that its containers keep their deadlines by.
    async fn now(&self) -> Result<u64>;

    /// The disk that holds the volumes. One that is too full to be measured gives [`DiskFull`].
    async fn disk(&self) -> Result<Disk>;

    /// The same, if it costs next to nothing.
    async fn disk_at_hand(&self) -> Option<Disk>;

    /// `None` if another command has it.
    async fn try_lock(&self, subject: &str) -> Result<Option<Box<dyn Lock>>>;

    /// Returns whether the lock is held by something that makes containers and will soon let go.
    async fn ask_to_give_way(&self, subject: &str) -> Result<bool>;

    async fn lock(&self, subject: &str) -> Result<Box<dyn Lock>> {
        let mut waiting = None;
        loop {
            if let Some(lock) = self.try_lock(subject).await? {
                return Ok(lock);
            }
            waiting.get_or_insert_with(|| Step::begin(format!("Waiting for another command on {subject}")));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Keeps commands from changing one thing at once. It is freed however its holder ends.
#[async_trait]
pub trait Lock: Send + Sync {
    /// A program that the back end starts from now on keeps the lock if it outlives us.
    fn share_with_children(&self) -> Result<()>;

    /// Cancels `work` when another command [asks](Platform::ask_to_give_way) for that.
    async fn give_way_when_asked(&self, work: &CancellationToken) -> Result<Infallible>;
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
