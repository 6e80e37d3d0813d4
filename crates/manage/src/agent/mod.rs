//! The one way in for whatever runs commands: `run`, `mcp` and the Python package.
//!
//! A [`SandboxSource`] opens an [`AgentSandbox`]: a container with its session, its Python and its workspace.

mod pool;
mod shared_hosts;
mod source;
mod synced;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use model::record::Record;
use report::events;
use session::{Linger, WorkDeadline};
use session_protocol::End;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use wire::egress::Description;
use workspace::Changes;

pub(crate) use self::pool::{HEAD_START, Pool};
pub(crate) use self::source::{Place, SandboxSource};
pub(crate) use self::synced::LOST;
use self::synced::SyncedWorkspace;
use crate::launch::OneOff;
use crate::tools::{Evaluation, Repl, Sandbox, Tap};

pub(crate) struct AgentSandbox {
    pub(crate) tools: Sandbox,
    repl: Mutex<Repl>,
    workspace: Option<Arc<SyncedWorkspace>>,
    /// `None` in an instance, which is not ours to end.
    one_off: Mutex<Option<OneOff>>,
    deadline: Option<WorkDeadline>,
    /// Set if the one-off announced its end.
    end: Arc<OnceLock<End>>,
    /// A back end may stop a container in order to remove it, and that is no news.
    removal: CancellationToken,
}

/// What came of a call that may have changed files.
pub(crate) struct Applied<T> {
    pub(crate) value: T,
    /// `None` without a workspace, or if the copy failed.
    pub(crate) changes: Option<Changes>,
    /// An error if a change is not in the host's folder. It says where that version is.
    pub(crate) arrival: Result<()>,
}

impl AgentSandbox {
    /// Runs something that only reads, on the host's latest files.
    pub(crate) async fn look<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let outcome = async {
            if let Some(workspace) = &self.workspace {
                workspace.send().await?;
            }
            ensure!(self.has_time(Duration::ZERO).await, End::Expired);
            tokio::select! {
                biased;
                () = cancel.cancelled() => Err(anyhow!("the call was cancelled")),
                () = WorkDeadline::reached(self.deadline.as_ref()) => Err(End::Expired.into()),
                outcome = work => outcome,
            }
        };
        outcome.await.map_err(|error| self.end().map_or(error, Into::into))
    }

    /// Like [`look`](Self::look), and applies the changes back however the work ends. Only the
    /// work can be cancelled, since half a copy is worse than a whole one.
    pub(crate) async fn change<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Applied<T>> {
        let value = self.look(cancel, work).await;
        self.apply_back(value, || cancel.is_cancelled()).await
    }

    /// The same for work whose answer may never be read.
    pub(crate) async fn change_unattended<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Applied<T>> {
        self.apply_back(self.look(cancel, work).await, || true).await
    }

    /// Nobody reads the answer to a call that is cancelled, which may happen during the copy.
    async fn apply_back<T>(
        &self,
        value: Result<T>,
        is_unread: impl Fn() -> bool,
    ) -> Result<Applied<T>> {
        let Some(workspace) = &self.workspace else {
            return Ok(Applied { value: value?, changes: None, arrival: Ok(()) });
        };
        let changes = workspace.apply_back(value.is_err()).await;
        // What such a call met waits for the next.
        let arrival = if is_unread() { Ok(()) } else { workspace.lost.tell() };
        if value.is_err() || is_unread() {
            changes.iter().flat_map(Changes::problems).for_each(events::warn);
        }
        match (value, arrival) {
            (Ok(value), arrival) => Ok(Applied { value, changes, arrival }),
            (Err(error), Ok(())) => Err(error),
            (Err(error), Err(lost)) => Err(error.context(lost.to_string())),
        }
    }

    /// Calls take turns, as they share one interpreter.
    pub(crate) async fn evaluate(
        &self,
        code: &str,
        timeout: Duration,
        tap: Option<&Tap>,
    ) -> Result<Evaluation> {
        self.repl.lock().await.run_tapped(code, timeout, tap).await
    }

    pub(crate) fn end(&self) -> Option<End> {
        self.end.get().copied()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.tools.session().is_closed()
    }

    pub(crate) async fn will_last(&self, span: Duration) -> bool {
        self.has_time(span).await && self.end().is_none() && !self.is_closed()
    }

    /// Applies what was written in the background since the last call. What does not arrive is
    /// left for [`SandboxSource::ensure_all_arrived`].
    pub(crate) async fn apply_last_changes(&self) {
        if let Some(workspace) = &self.workspace {
            workspace.finish().await;
        }
    }

    /// For a client with one command. `None` without a workspace.
    pub(crate) async fn take_last_changes(&self) -> Result<Option<Changes>> {
        let Some(workspace) = &self.workspace else { return Ok(None) };
        workspace.last_copy().await.transpose()
    }

    /// The hosts that a container of our own reached and was refused, if it has a proxy.
    pub(crate) async fn egress(&self) -> Result<Option<Description>> {
        let mut one_off = self.one_off.lock().await;
        let Some(one_off) = one_off.as_mut() else { return Ok(None) };
        one_off.egress().await
    }

    /// Removes a container of our own.
    pub(crate) async fn remove(&self) -> Result<()> {
        self.removal.cancel();
        let Some(one_off) = self.one_off.lock().await.take() else { return Ok(()) };
        one_off.finish().await
    }

    /// The same, where nobody is left to fail.
    pub(crate) async fn close(&self) {
        warn_if_left(self.remove().await);
    }

    /// For work in a container of our own that is to end `at`, or later if that is extended.
    pub(crate) async fn work_deadline(&self, at: Instant) -> Option<WorkDeadline> {
        let theirs = self.one_off.lock().await.as_ref()?.deadline;
        Some(WorkDeadline::new(self.tools.session().clone(), at, theirs))
    }

    /// Of a container of our own. With no `egress`, nobody else has it.
    pub(crate) async fn record(&self) -> Option<Record> {
        self.one_off.lock().await.as_ref().map(|one_off| one_off.record.clone())
    }

    /// See [`OneOff::mark_deadline`].
    pub(crate) async fn mark_deadline(&self) -> Result<()> {
        match &mut *self.one_off.lock().await {
            Some(one_off) => one_off.mark_deadline().await,
            None => Ok(()),
        }
    }

    fn new(tools: Sandbox) -> Self {
        Self {
            repl: Mutex::new(tools.repl()),
            tools,
            workspace: None,
            one_off: Mutex::default(),
            deadline: None,
            end: Arc::default(),
            removal: CancellationToken::new(),
        }
    }

    async fn closed_unless(self, ready: Result<()>) -> Result<Self> {
        if ready.is_err() {
            self.close().await;
        }
        ready.map(|()| self)
    }

    /// Fetches the last changes if the container is stopped or expires, even between two calls.
    fn attend_the_end(&self, mut linger: Linger, stopped: CancellationToken) {
        let (end, workspace) = (self.end.clone(), self.workspace.clone());
        let removal = self.removal.clone();
        tokio::spawn(async move {
            let Some(Ok(cause)) = removal.run_until_cancelled(linger.end()).await else { return };
            end.get_or_init(|| cause);
            if cause == End::Stopped {
                stopped.cancel();
            }
            if let Some(workspace) = workspace {
                workspace.finish().await;
            }
        });
    }

    async fn has_time(&self, span: Duration) -> bool {
        let Some(deadline) = &self.deadline else { return true };
        deadline.left_beyond(span).await > span
    }
}

pub(crate) fn warn_if_left(removal: Result<()>) {
    if let Err(error) = removal {
        events::warn(format!("cannot remove a container ({error:#}); `manage gc` tries again"));
    }
}
