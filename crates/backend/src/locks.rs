//! Keeps commands from changing one thing at once.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use report::Step;
use tokio_util::sync::CancellationToken;

#[async_trait]
pub trait Locks: Send + Sync {
    /// `None` if another command has it.
    async fn try_lock(&self, subject: &str) -> Result<Option<Box<dyn Lock>>>;

    /// Returns whether the lock is held by something that makes containers and will soon let go.
    async fn ask_to_give_way(&self, subject: &str) -> Result<bool>;

    /// Between two tries.
    fn retry_pause(&self) -> Duration {
        Duration::from_millis(50)
    }

    async fn lock(&self, subject: &str) -> Result<Box<dyn Lock>> {
        let mut waiting = None;
        loop {
            if let Some(lock) = self.try_lock(subject).await? {
                return Ok(lock);
            }
            waiting.get_or_insert_with(|| {
                Step::begin(format!("Waiting for another command on {subject}"))
            });
            tokio::time::sleep(self.retry_pause()).await;
        }
    }
}

/// It is freed however its holder ends.
#[async_trait]
pub trait Lock: Send + Sync {
    /// A program that the back end starts from now on keeps the lock if it outlives us.
    fn share_with_children(&self) -> Result<()>;

    /// Cancels `work` when another command [asks](Locks::ask_to_give_way) for that.
    async fn give_way_when_asked(&self, work: &CancellationToken) -> Result<Infallible>;
}
