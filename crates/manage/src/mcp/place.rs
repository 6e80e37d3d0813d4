//! Where the tools work: in a named instance, or in containers of the server's own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use futures_util::TryFutureExt;
use report::{error, Hint};
use session::Captured;
use session_protocol::{End, Exec};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::station::{Applied, LOST, Source, Station};
use super::Lifetime;
use super::arguments::LONGEST_CALL;
use super::spares::Spares;

/// Each has a memory limit of its own. Further commands wait their turn.
const MAX_FRESH: usize = 16;
/// Time for the changes to come back after the longest command.
const MARGIN: Duration = Duration::from_secs(120);
const REPLACED: &str = "This call ran in a new container. Processes, variables, installed packages, \
    git's stashes and commits, and all other files outside the workspace went with the old one.";

pub(super) struct Place {
    source: Arc<Source>,
    lifetime: Lifetime,
    lasting: Mutex<Option<Arc<Station>>>,
    /// Where Python last ran.
    python: Mutex<Option<Weak<Station>>>,
    spares: Spares,
    turns: Semaphore,
    /// For the next answer, whichever tool gives it.
    notice: Mutex<Option<String>>,
}

impl Place {
    pub(super) fn new(source: Source, lifetime: Lifetime) -> Self {
        let source = Arc::new(source.steered_together());
        Self {
            spares: Spares::new(source.clone()),
            source,
            lifetime,
            lasting: Mutex::default(),
            python: Mutex::default(),
            turns: Semaphore::new(MAX_FRESH),
            notice: Mutex::default(),
        }
    }

    /// The instance, or the container that lasts from call to call.
    pub(super) async fn lasting(&self) -> Result<Arc<Station>> {
        self.obey().await?;
        let mut lasting = self.lasting.lock().await;
        if lasting.is_none() && self.lifetime == Lifetime::Session {
            *lasting = self.spares.take_last().await.map(Arc::new);
            self.obey().await?;
        }
        let station = match &*lasting {
            Some(station) if station.will_last(Duration::ZERO).await => return Ok(station.clone()),
            Some(ended) => self.replace(ended).await?,
            None => self.source.open().await?,
        };
        let station = lasting.insert(Arc::new(station)).clone();
        self.obey().await.map(|()| station)
    }

    pub(super) async fn take_notice(&self) -> Option<String> {
        self.notice.lock().await.take()
    }

    /// Notes that Python runs in `station`, and returns whether it last ran in one that has ended.
    pub(super) async fn python_has_moved(&self, station: &Arc<Station>) -> bool {
        let here = Arc::downgrade(station);
        self.python.lock().await.replace(here.clone()).is_some_and(|before| !before.ptr_eq(&here))
    }

    pub(super) async fn execute(
        &self,
        exec: Exec,
        cancel: &CancellationToken,
    ) -> Result<Applied<Captured>> {
        let run = async |station: &Station| {
            station.change(cancel, station.sandbox.session().execute(exec, &[])).await
        };
        if self.lifetime == Lifetime::Session {
            return run(&*self.lasting().await?).await;
        }
        let _turn = self.turns.acquire().await?;
        ensure!(!cancel.is_cancelled(), "the call was cancelled");
        self.obey().await?;
        let station = self.spares.take(LONGEST_CALL + MARGIN).await?;
        let mut outcome = self.obey().and_then(|()| run(&station)).await;
        // It has run, whatever this says. A `revoke` meanwhile must not go with the container.
        let _ = self.source.obey().await;
        // A copy that failed gets no second chance here.
        if let Ok(Applied { changes: None, arrival: Err(error), .. }) = &mut outcome
            && !station.is_closed()
        {
            *error = anyhow!("{LOST}: {}", error::describe(error));
        }
        self.spares.remove(Arc::new(station)).await;
        outcome
    }

    pub(super) async fn close(&self) -> Result<()> {
        if let Some(station) = self.lasting.lock().await.take() {
            station.apply_last_changes().await;
            self.spares.remove(station).await;
        }
        self.spares.close().await?;
        self.source.ensure_all_arrived()
    }

    /// The session's own container is replaced only if it was lost: a stop or a deadline is meant.
    async fn replace(&self, ended: &Arc<Station>) -> Result<Station> {
        let is_lost = ended.is_closed() && ended.end().is_none();
        let cause = match ended.sandbox.session().status().await {
            Err(error) if is_lost => error,
            _ => ended.end().unwrap_or(End::Expired).into(),
        };
        if self.lifetime == Lifetime::Session && !self.source.is_instance() && !is_lost {
            return Err(self.refusal(cause));
        }
        // This also waits for a copy that is under way.
        ended.apply_last_changes().await;
        let station = self.source.open().await?;
        if !self.source.is_instance() {
            let cause = error::describe(&self.with_untold(cause));
            *self.notice.lock().await = Some(format!("{cause}\n{REPLACED}"));
        }
        self.spares.remove(ended.clone()).await;
        Ok(station)
    }

    async fn obey(&self) -> Result<()> {
        self.source.obey().await.map_err(|error| self.refusal(error))
    }

    fn refusal(&self, cause: Error) -> Error {
        self.with_untold(cause).hint("for a new sandbox, the user must restart this MCP server")
    }

    fn with_untold(&self, cause: Error) -> Error {
        match self.source.ensure_all_arrived() {
            Ok(()) => cause,
            Err(untold) => cause.context(untold.to_string()),
        }
    }
}
