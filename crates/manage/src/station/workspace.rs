//! A station's workspace. Each change that does not reach the host's folder fails some call.

use std::sync::{Arc, PoisonError};

use anyhow::{Result, ensure};
use report::{error, events};
use session::Session;
use tokio::sync::Mutex;
use workspace::{Changes, Mirror};

use super::LOST;

pub(super) struct Workspace {
    session: Session,
    /// `None` after the last copy.
    mirror: Mutex<Option<Mirror>>,
    pub(super) untold: Untold,
}

/// Why changes did not arrive, until a result can say so: a cancelled call has none.
#[derive(Clone, Default)]
pub(super) struct Untold(Arc<std::sync::Mutex<Vec<String>>>);

impl Workspace {
    pub(super) fn new(session: Session, mirror: Mirror, untold: Untold) -> Self {
        Self { session, mirror: Mutex::new(Some(mirror)), untold }
    }

    pub(super) async fn send(&self) -> Result<()> {
        match &mut *self.mirror.lock().await {
            Some(mirror) => mirror.send(&self.session).await.map(drop),
            None => Err(session_protocol::Error::Closed.into()),
        }
    }

    pub(super) async fn apply_back(&self, was_cut_short: bool) -> Option<Changes> {
        if was_cut_short {
            // A failure of the session shows in the copy.
            let _ = self.session.settle().await;
        }
        let mut mirror = self.mirror.lock().await;
        let applied = self.copy(mirror.as_mut()?).await;
        if applied.is_err() && self.session.is_closed() {
            *mirror = None;
        }
        self.account_for(applied, mirror.is_none())
    }

    pub(super) async fn finish(&self) {
        let mut last = self.mirror.lock().await;
        let Some(mut mirror) = last.take() else { return };
        let applied = async {
            self.session.settle().await?;
            let _paused = self.session.pause().await?;
            self.copy(&mut mirror).await
        };
        let changes = self.account_for(applied.await, true);
        changes.iter().flat_map(Changes::problems).for_each(events::warn);
    }

    async fn copy(&self, mirror: &mut Mirror) -> Result<Changes> {
        let mut changes = mirror.apply_back(&self.session).await?;
        mirror.save_commits(&self.session, &mut changes).await;
        Ok(changes)
    }

    fn account_for(&self, applied: Result<Changes>, is_last: bool) -> Option<Changes> {
        let failure = match &applied {
            Ok(changes) => changes.ensure_applied().err().as_ref().map(error::describe),
            Err(_) if self.session.is_closed() => Some(format!("the sandbox is gone: {LOST}")),
            Err(error) if is_last => Some(format!("{LOST}: {}", error::describe(error))),
            Err(error) => Some(error::describe(error)),
        };
        self.untold.list().extend(failure);
        applied.ok()
    }
}

impl Untold {
    /// Fails with all that has not been told, once.
    pub(super) fn tell(&self) -> Result<()> {
        let mut failures = std::mem::take(&mut *self.list());
        failures.dedup();
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(())
    }

    fn list(&self) -> std::sync::MutexGuard<'_, Vec<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
