//! Where the tools work: in a named instance, or in containers of the server's own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use futures_util::TryFutureExt;
use report::{Hint, error};
use session_protocol::{End, Exit};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use super::ContainerPer;
use super::arguments::LONGEST_CALL;
use super::overflow::Overflow;
use super::progress::Progress;
use super::results::Saved;
use super::spares::Spares;
use super::streams::{self, Streams};
use crate::agent::{AgentSandbox, Applied, LOST, SandboxSource};

/// Each has a memory limit of its own. Further commands wait their turn.
const MAX_FRESH: usize = 16;
/// Time for the changes to come back after the longest command.
const MARGIN: Duration = Duration::from_secs(120);
const REPLACED: &str = "This call ran in a new container. Processes, variables, installed packages, \
    git's stashes and commits, and all other files outside the workspace went with the old one.";

pub(super) struct Sandboxes {
    source: Arc<SandboxSource>,
    lifetime: ContainerPer,
    lasting: Mutex<Option<Arc<AgentSandbox>>>,
    /// Where Python last ran.
    python: Mutex<Option<Weak<AgentSandbox>>>,
    spares: Spares,
    overflow: Overflow,
    turns: Semaphore,
    /// For the next answer, whichever tool gives it.
    notice: Mutex<Option<String>>,
}

impl Sandboxes {
    pub(super) fn new(source: SandboxSource, lifetime: ContainerPer) -> Self {
        let source = Arc::new(source.with_shared_hosts());
        Self {
            spares: Spares::new(source.clone()),
            overflow: Overflow::new(source.is_instance()),
            source,
            lifetime,
            lasting: Mutex::default(),
            python: Mutex::default(),
            turns: Semaphore::new(MAX_FRESH),
            notice: Mutex::default(),
        }
    }

    /// The instance, or the container that lasts from call to call.
    pub(super) async fn lasting(&self) -> Result<Arc<AgentSandbox>> {
        self.follow_the_user().await?;
        let mut lasting = self.lasting.lock().await;
        if lasting.is_none() && self.lifetime == ContainerPer::Session {
            *lasting = self.spares.take_last().await.map(Arc::new);
            self.follow_the_user().await?;
        }
        let sandbox = match &*lasting {
            Some(sandbox) if sandbox.will_last(Duration::ZERO).await => return Ok(sandbox.clone()),
            Some(ended) => self.replace(ended).await?,
            None => self.source.open().await?,
        };
        let sandbox = lasting.insert(Arc::new(sandbox)).clone();
        self.follow_the_user().await.map(|()| sandbox)
    }

    pub(super) async fn take_notice(&self) -> Option<String> {
        self.notice.lock().await.take()
    }

    /// Notes that Python runs in `sandbox`, and returns whether it last ran in one that has ended.
    pub(super) async fn python_has_moved(&self, sandbox: &Arc<AgentSandbox>) -> bool {
        let here = Arc::downgrade(sandbox);
        self.python.lock().await.replace(here.clone()).is_some_and(|before| !before.ptr_eq(&here))
    }

    /// Keeps the named texts where the file tools work.
    pub(super) async fn save(&self, texts: &[(&str, &[u8])]) -> Saved {
        let Ok(sandbox) = self.lasting().await else { return Saved::default() };
        let readers = match self.lifetime {
            ContainerPer::Session => "any tool",
            ContainerPer::Command => "fs_read, fs_grep and python_repl, but not bash_execute",
        };
        Saved { paths: self.overflow.save(&sandbox, texts).await, readers }
    }

    pub(super) async fn bash(
        &self,
        script: &str,
        timeout: Duration,
        progress: &Progress,
        cancel: &CancellationToken,
    ) -> Result<Applied<(Exit, Streams)>> {
        let run = async |sandbox: &AgentSandbox| {
            sandbox.change(cancel, streams::bash(sandbox, script, timeout, progress)).await
        };
        if self.lifetime == ContainerPer::Session {
            return run(&*self.lasting().await?).await;
        }
        let _turn = self.turns.acquire().await?;
        ensure!(!cancel.is_cancelled(), "the call was cancelled");
        self.follow_the_user().await?;
        let sandbox = self.spares.take(LONGEST_CALL + MARGIN).await?;
        let mut outcome = self.follow_the_user().and_then(|()| run(&sandbox)).await;
        // It has run, whatever this says. A `revoke` meanwhile must not go with the container.
        let _ = self.source.follow_the_user().await;
        // A copy that failed gets no second chance here.
        if let Ok(Applied { changes: None, arrival: Err(error), .. }) = &mut outcome
            && !sandbox.is_closed()
        {
            *error = anyhow!("{LOST}: {}", error::describe(error));
        }
        self.spares.remove(Arc::new(sandbox)).await;
        outcome
    }

    pub(super) async fn close(&self) -> Result<()> {
        if self.source.is_instance() {
            // One that has stopped has lost these files anyway.
            let _ = self.overflow.remove().await;
        }
        if let Some(sandbox) = self.lasting.lock().await.take() {
            sandbox.apply_last_changes().await;
            self.spares.remove(sandbox).await;
        }
        self.spares.close().await?;
        self.source.ensure_all_arrived()
    }

    /// The session's own container is replaced only if it was lost: a stop or a deadline is meant.
    async fn replace(&self, ended: &Arc<AgentSandbox>) -> Result<AgentSandbox> {
        let is_lost = ended.is_closed() && ended.end().is_none();
        let cause = match ended.tools.session().status().await {
            Err(error) if is_lost => error,
            _ => ended.end().unwrap_or(End::Expired).into(),
        };
        if self.lifetime == ContainerPer::Session && !self.source.is_instance() && !is_lost {
            return Err(self.refusal(cause));
        }
        // This also waits for a copy that is under way.
        ended.apply_last_changes().await;
        let sandbox = self.source.open().await?;
        if !self.source.is_instance() {
            let cause = error::describe(&self.with_lost_changes(cause));
            *self.notice.lock().await = Some(format!("{cause}\n{REPLACED}"));
        }
        self.spares.remove(ended.clone()).await;
        Ok(sandbox)
    }

    async fn follow_the_user(&self) -> Result<()> {
        self.source.follow_the_user().await.map_err(|error| self.refusal(error))
    }

    fn refusal(&self, cause: Error) -> Error {
        self.with_lost_changes(cause)
            .hint("for a new sandbox, the user must restart this MCP server")
    }

    fn with_lost_changes(&self, cause: Error) -> Error {
        match self.source.ensure_all_arrived() {
            Ok(()) => cause,
            Err(lost) => cause.context(lost.to_string()),
        }
    }
}
