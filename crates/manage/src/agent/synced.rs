//! The workspace of a client's container. Each change that does not reach the host's folder fails some call.

use std::sync::{Arc, OnceLock, PoisonError};

use anyhow::{Result, ensure};
use report::{error, events};
use session::Session;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use workspace::{Changes, Mirror};

/// What a client is told when a container has gone with changes that it could not fetch.
pub(crate) const LOST: &str = "changes to the workspace that had not yet come back are lost";

/// The kernel's allowance for watches is the user's, whose editors need it too. So a program with
/// more sandboxes than this scans the others.
static WATCHERS: Semaphore = Semaphore::const_new(16);

pub(super) struct SyncedWorkspace {
    session: Session,
    /// `None` after the last copy.
    mirror: Mutex<Option<Mirror>>,
    watching: OnceLock<SemaphorePermit<'static>>,
    pub(super) lost: LostChanges,
}

/// Why changes did not arrive, until a result can say so: a cancelled call has none.
#[derive(Clone, Default)]
pub(super) struct LostChanges(Arc<std::sync::Mutex<Vec<String>>>);

impl SyncedWorkspace {
    pub(super) fn new(session: Session, mirror: Mirror, lost: LostChanges) -> Self {
        Self { session, mirror: Mutex::new(Some(mirror)), watching: OnceLock::new(), lost }
    }

    /// A client that `stays` gains from a watch, and one with a single command does not.
    pub(super) async fn send_first(&self, stays: bool) -> Result<()> {
        if stays && let Some(mirror) = &mut *self.mirror.lock().await {
            self.watch_if_there_is_room(mirror);
        }
        self.send().await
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
        self.watch_if_there_is_room(mirror.as_mut()?);
        let applied = self.copy(mirror.as_mut()?).await;
        if applied.is_err() && self.session.is_closed() {
            *mirror = None;
        }
        self.account_for(applied, mirror.is_none())
    }

    pub(super) async fn finish(&self) {
        let Some(applied) = self.last_copy().await else { return };
        self.account_for(applied, true).iter().flat_map(Changes::problems).for_each(events::warn);
    }

    /// What runs in the background is paused meanwhile. `None` if the last copy has been made.
    pub(super) async fn last_copy(&self) -> Option<Result<Changes>> {
        let mut last = self.mirror.lock().await;
        let mut mirror = last.take()?;
        mirror.stop_watching();
        // If a command will not end, the copy is still tried. A failure of the session shows there.
        let _ = self.session.settle().await;
        let applied = async {
            let _paused = self.session.pause().await?;
            self.copy(&mut mirror).await
        };
        Some(applied.await)
    }

    fn watch_if_there_is_room(&self, mirror: &mut Mirror) {
        if WATCHERS.try_acquire().is_ok_and(|room| self.watching.set(room).is_ok()) {
            mirror.watch();
        }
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
        self.lost.list().extend(failure);
        applied.ok()
    }
}

impl LostChanges {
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
