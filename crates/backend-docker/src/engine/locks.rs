//! Locks among the commands on this machine that use one engine.

use std::convert::Infallible;

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{Lock, Locks};
use host::lock::HostLock;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;

struct EngineLock(HostLock);

#[async_trait]
impl Locks for Engine {
    async fn try_lock(&self, subject: &str) -> Result<Option<Box<dyn Lock>>> {
        let taken = HostLock::try_take(&name(self, subject).await?).context("cannot lock")?;
        Ok(taken.map(|lock| Box::new(EngineLock(lock)) as _))
    }

    async fn ask_to_give_way(&self, subject: &str) -> Result<bool> {
        Ok(HostLock::ask_to_give_way(&name(self, subject).await?).await?)
    }
}

#[async_trait]
impl Lock for EngineLock {
    fn share_with_children(&self) -> Result<()> {
        Ok(self.0.share_with_children()?)
    }

    async fn give_way_when_asked(&self, work: &CancellationToken) -> Result<Infallible> {
        Ok(self.0.listen(|| work.cancel()).await?)
    }
}

async fn name(engine: &Engine, subject: &str) -> Result<String> {
    let engine_id = engine.info().await?.id.as_deref().unwrap_or_default();
    Ok(format!("paddock-{:.32x}", Sha256::digest(format!("{engine_id} {subject}"))))
}
