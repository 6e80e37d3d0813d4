//! A container as a long-lived client uses it: a session, a Python session and a workspace.

mod source;
mod steering;
mod workspace;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use report::events;
use session::{Deadline, Linger, Session};
use session_protocol::End;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use workspace::Changes;

pub(crate) use self::source::Source;
use crate::launch::oneoff::OneOff;
use crate::tools::{Evaluation, Repl, Sandbox};
use self::workspace::{Untold, Workspace};

/// What a client is told when a container has gone with changes that it could not fetch.
pub(crate) const LOST: &str = "changes to the workspace that had not yet come back are lost";

pub(crate) struct Station {
    pub(crate) sandbox: Sandbox,
    repl: Mutex<Repl>,
    workspace: Option<Arc<Workspace>>,
    /// `None` in an instance, which is not ours to end.
    one_off: Mutex<Option<OneOff>>,
    deadline: Option<Deadline>,
    /// Set if the one-off announced its end.
    end: Arc<OnceLock<End>>,
}

/// What came of a call that may have changed files.
pub(crate) struct Applied<T> {
    pub(crate) value: T,
    /// `None` without a workspace, or if the copy failed.
    pub(crate) changes: Option<Changes>,
    /// An error if a change is not in the host's folder. It says where that version is.
    pub(crate) arrival: Result<()>,
}

impl Station {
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
                () = Deadline::reached(self.deadline.as_ref()) => Err(End::Expired.into()),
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
        let Some(workspace) = &self.workspace else {
            return Ok(Applied { value: value?, changes: None, arrival: Ok(()) });
        };
        let changes = workspace.apply_back(value.is_err()).await;
        // Nobody reads the answer to a cancelled call, so what it met waits for the next.
        let arrival = if cancel.is_cancelled() { Ok(()) } else { workspace.untold.tell() };
        if value.is_err() || cancel.is_cancelled() {
            changes.iter().flat_map(Changes::problems).for_each(events::warn);
        }
        match (value, arrival) {
            (Ok(value), arrival) => Ok(Applied { value, changes, arrival }),
            (Err(error), Ok(())) => Err(error),
            (Err(error), Err(untold)) => Err(error.context(untold.to_string())),
        }
    }

    /// Calls take turns, as they share one interpreter.
    pub(crate) async fn evaluate(&self, code: &str, timeout: Duration) -> Result<Evaluation> {
        self.repl.lock().await.run(code, timeout).await
    }

    pub(crate) fn end(&self) -> Option<End> {
        self.end.get().copied()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sandbox.session().is_closed()
    }

    pub(crate) async fn will_last(&self, span: Duration) -> bool {
        self.has_time(span).await && self.end().is_none() && !self.is_closed()
    }

    /// Applies what was written in the background since the last call. What does not arrive is
    /// left for [`Source::ensure_all_arrived`].
    pub(crate) async fn apply_last_changes(&self) {
        if let Some(workspace) = &self.workspace {
            workspace.finish().await;
        }
    }

    /// Removes a container of our own.
    pub(crate) async fn close(&self) {
        if let Some(one_off) = self.one_off.lock().await.take()
            && let Err(error) = one_off.finish().await
        {
            events::warn(format!("cannot remove a container ({error:#}); `manage gc` tries again"));
        }
    }

    fn new(session: Session) -> Self {
        let sandbox = Sandbox::new(session);
        Self {
            repl: Mutex::new(sandbox.repl()),
            sandbox,
            workspace: None,
            one_off: Mutex::default(),
            deadline: None,
            end: Arc::default(),
        }
    }

    /// Fetches the last changes if the container is stopped or expires, even between two calls.
    fn attend_the_end(&self, mut linger: Linger, stopped: CancellationToken) {
        let (end, workspace) = (self.end.clone(), self.workspace.clone());
        tokio::spawn(async move {
            let Ok(cause) = linger.end().await else { return };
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
