//! Where the tools work: in a named instance, or in containers of the server's own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use session_protocol::Exec;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::arguments::LONGEST_CALL;
use crate::session::Captured;
use crate::station::{Applied, Source, Station};

/// Each has a memory limit of its own. Further commands wait their turn.
const MAX_FRESH: usize = 16;
/// Starting and removing containers takes the CPU that a short command needs, so both wait.
const HEAD_START: Duration = Duration::from_millis(50);
/// Time for the changes to come back after the longest command.
const MARGIN: Duration = Duration::from_secs(120);
/// At the end, a spare that takes longer than this is still waiting for its image.
const SPARE_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Place {
    source: Arc<Source>,
    lasting: Mutex<Option<Arc<Station>>>,
    /// Where Python last ran.
    python: Mutex<Option<Weak<Station>>>,
    /// The next command's container, which may still be starting.
    spare: Mutex<Option<JoinHandle<Result<Station>>>>,
    turns: Semaphore,
    removals: Mutex<Vec<JoinHandle<()>>>,
}

impl Place {
    pub(super) fn new(source: Source) -> Self {
        let source = Arc::new(source);
        Self {
            spare: Mutex::new(source.is_fresh().then(|| start(&source, Duration::ZERO))),
            source,
            lasting: Mutex::default(),
            python: Mutex::default(),
            turns: Semaphore::new(MAX_FRESH),
            removals: Mutex::default(),
        }
    }

    /// The instance, or the one container for files and Python. It is opened anew if it has ended.
    pub(super) async fn lasting(&self) -> Result<Arc<Station>> {
        let mut lasting = self.lasting.lock().await;
        if let Some(station) = lasting.as_ref().filter(|station| station.will_last(Duration::ZERO))
        {
            return Ok(station.clone());
        }
        // This also waits for a copy that is under way.
        if let Some(ending) = lasting.as_ref().filter(|station| !station.is_closed()) {
            ending.apply_back_unasked().await?;
        }
        let station = Arc::new(self.source.open().await?);
        if let Some(ended) = lasting.replace(station.clone()) {
            self.remove(ended).await;
        }
        Ok(station)
    }

    /// Notes that Python runs in `station`, and returns whether it last ran in one that has ended.
    pub(super) async fn python_has_moved(&self, station: &Arc<Station>) -> bool {
        let here = Arc::downgrade(station);
        self.python.lock().await.replace(here.clone()).is_some_and(|before| !before.ptr_eq(&here))
    }

    /// Runs a command in the instance, or in a container that serves nothing else.
    pub(super) async fn execute(
        &self,
        exec: Exec,
        cancel: &CancellationToken,
    ) -> Result<Applied<Captured>> {
        let run = async |station: &Station| {
            station.change(cancel, station.sandbox.session().execute(exec, &[])).await
        };
        if !self.source.is_fresh() {
            return run(&*self.lasting().await?).await;
        }
        let _turn = self.turns.acquire().await?;
        ensure!(!cancel.is_cancelled(), "the call was cancelled");
        let station = self.take_spare().await?;
        let outcome = run(&station).await;
        self.remove(Arc::new(station)).await;
        outcome
    }

    /// Applies what Python's threads and children have written since the last call.
    pub(super) async fn close(&self) -> Result<()> {
        let mut applied = Ok(());
        if let Some(station) = self.lasting.lock().await.take() {
            if !station.is_closed() {
                applied = station.apply_back_unasked().await;
            }
            self.remove(station).await;
        }
        if let Some(spare) = self.spare.lock().await.take()
            && let Ok(Ok(Ok(station))) = timeout(SPARE_PATIENCE, spare).await
        {
            self.remove(Arc::new(station)).await;
        }
        for removal in self.removals.lock().await.drain(..) {
            removal.await?;
        }
        applied
    }

    async fn take_spare(&self) -> Result<Station> {
        let spare = self.spare.lock().await.replace(start(&self.source, HEAD_START));
        match spare.context("the server is closing")?.await? {
            Ok(station) if station.will_last(LONGEST_CALL + MARGIN) => return Ok(station),
            Ok(stale) => self.remove(Arc::new(stale)).await,
            // It may have failed long ago. If the cause remains, the next attempt tells it.
            Err(_) => {}
        }
        self.source.open().await
    }

    async fn remove(&self, station: Arc<Station>) {
        let mut removals = self.removals.lock().await;
        removals.retain(|removal| !removal.is_finished());
        removals.push(tokio::spawn(async move {
            sleep(HEAD_START).await;
            station.close().await;
        }));
    }
}

fn start(source: &Arc<Source>, delay: Duration) -> JoinHandle<Result<Station>> {
    let source = source.clone();
    tokio::spawn(async move {
        sleep(delay).await;
        source.open().await
    })
}
