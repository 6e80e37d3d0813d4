//! The fake's locks.

use std::convert::Infallible;

use anyhow::Result;
use async_trait::async_trait;
use backend::{Lock, Locks};
use tokio_util::sync::CancellationToken;

use super::Fake;

struct FakeLock(Fake, String);

#[async_trait]
impl Locks for Fake {
    async fn try_lock(&self, subject: &str) -> Result<Option<Box<dyn Lock>>> {
        let locks = &mut self.call("try_lock").await?.locks;
        if locks.contains_key(subject) {
            return Ok(None);
        }
        locks.insert(subject.to_owned(), None);
        Ok(Some(Box::new(FakeLock(self.clone(), subject.to_owned()))))
    }

    async fn ask_to_give_way(&self, subject: &str) -> Result<bool> {
        let listener = self.call("ask_to_give_way").await?.locks.get(subject).cloned().flatten();
        Ok(listener.inspect(CancellationToken::cancel).is_some())
    }
}

#[async_trait]
impl Lock for FakeLock {
    fn share_with_children(&self) -> Result<()> {
        Ok(())
    }

    async fn give_way_when_asked(&self, work: &CancellationToken) -> Result<Infallible> {
        self.0.world().locks.insert(self.1.clone(), Some(work.clone()));
        std::future::pending().await
    }
}

impl Drop for FakeLock {
    fn drop(&mut self) {
        self.0.world().locks.remove(&self.1);
    }
}
