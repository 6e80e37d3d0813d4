//! Keeps a folder of the host and a sandbox's workspace in step, over a session.

use std::collections::BTreeSet;
use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use anyhow::{Context, Result};
use session_protocol::Failure;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::io::SyncIoBridge;
use wire::layout::WORKSPACE_DIR;

use super::apply::apply;
use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::folder::Folder;
use super::guard::{Guard, Reserved};
use super::incoming::{Incoming, Plan};
use super::listing::Listing;
use super::outgoing::{CLOCK_TICK, Outgoing};
use super::spool::Spool;
use crate::pipe;
use crate::session::Session;
use crate::spec::Spec;

const PIPE: usize = 256 << 10;
const ATTEMPTS: usize = 5;

/// Serves one container. Its disk work runs on other threads, which share the state.
pub(crate) struct Mirror {
    state: Arc<Mutex<State>>,
    /// Whatever the sandbox holds came with its image, and is nobody's work.
    is_fresh: bool,
}

pub(super) struct State {
    pub(super) root: PathBuf,
    pub(super) reserved: Reserved,
    pub(super) baseline: Baseline,
    /// What was left out on the way in, until it has been reported.
    pub(super) notes: Changes,
}

/// The sandbox's changes, fetched but not yet applied.
struct Fetched {
    incoming: Incoming,
    spool: Spool,
    host: Listing,
    sandbox: Arc<Listing>,
}

impl Mirror {
    /// For a container in which nothing has run yet. `None` if the spec has no workspace.
    pub(crate) fn of(spec: &Spec) -> Result<Option<Self>> {
        let Some(folder) = &spec.workspace else { return Ok(None) };
        let mirror = Self::resume(folder, Baseline::default(), true)?;
        mirror.state().reserved.add(spec);
        Ok(Some(mirror))
    }

    /// Copies in what changed on the host. Returns the paths at which the sandbox has a change of
    /// its own, which it keeps.
    pub(crate) async fn send(&mut self, session: &Session) -> Result<BTreeSet<String>> {
        self.try_send(session).await.context("cannot copy the workspace in")
    }

    /// Applies what changed in the sandbox. A problem is reported once; after a conflict the next
    /// [`send`](Self::send) gives the sandbox the host's version.
    pub(crate) async fn apply_back(&mut self, session: &Session) -> Result<Changes> {
        let applied = async {
            let sandbox = Arc::new(list(session).await?);
            let touched = self.state().baseline.touched(Side::Sandbox, &sandbox);
            let mut changes = Changes::default();
            if !touched.is_empty() {
                changes = self.apply(session, sandbox.clone()).await?;
            }
            let state = &mut *self.state();
            for path in changes.conflicts.union(&changes.held_back) {
                state.baseline.agree(path, Some(Content::Disputed));
            }
            for path in touched.iter().filter(|path| sandbox.hiding(path).is_none()) {
                state.baseline.settle(Side::Sandbox, path, sandbox.stamp(path));
            }
            changes.skipped.append(&mut state.notes.skipped);
            anyhow::Ok(changes)
        };
        applied.await.context("cannot apply the workspace's changes")
    }

    pub(super) fn resume(folder: &Path, baseline: Baseline, is_fresh: bool) -> Result<Self> {
        let root = super::check(folder)?;
        let state =
            State { root, reserved: Reserved::default(), baseline, notes: Changes::default() };
        Ok(Self { state: Arc::new(Mutex::new(state)), is_fresh })
    }

    /// Like [`apply_back`](Self::apply_back), but a problem stays until somebody resolves it.
    pub(super) async fn pull(&mut self, session: &Session) -> Result<Changes> {
        self.apply(session, Arc::new(list(session).await?)).await
    }

    pub(super) async fn plan(&mut self, session: &Session) -> Result<(Plan, Folder)> {
        let fetched = self.fetch(session, Arc::new(list(session).await?)).await?;
        self.blocking(|state| {
            let folder = Folder::open(&state.root)?;
            Ok((fetched.plan(&mut state.baseline, &folder), folder))
        })
        .await
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    async fn try_send(&mut self, session: &Session) -> Result<BTreeSet<String>> {
        let outgoing = self.blocking(State::select).await?;
        if outgoing.is_none() && !self.is_fresh {
            return Ok(BTreeSet::new());
        }
        let sandbox = list(session).await?;
        if std::mem::take(&mut self.is_fresh) {
            let baseline = &mut self.state().baseline;
            sandbox
                .iter()
                .for_each(|(path, node)| baseline.settle(Side::Sandbox, path, Some(node.stamp)));
        }
        let Some(mut outgoing) = outgoing else { return Ok(BTreeSet::new()) };
        let kept = outgoing.spare_work(&self.state().baseline, &sandbox);
        if !outgoing.is_empty() {
            self.transfer(session, outgoing, &sandbox).await?;
        }
        Ok(kept)
    }

    async fn transfer(
        &self,
        session: &Session,
        outgoing: Outgoing,
        sandbox: &Listing,
    ) -> Result<()> {
        let in_the_way = outgoing.in_the_way(sandbox);
        if !in_the_way.is_empty() {
            let paths: Vec<_> =
                in_the_way.iter().map(|path| format!("{WORKSPACE_DIR}/{path}")).collect();
            session.remove(&paths).await?;
        }
        let (writer, reader) = tokio::io::duplex(PIPE);
        let writer = BufWriter::with_capacity(PIPE, SyncIoBridge::new(writer));
        let pack = self.blocking(move |state| {
            Ok((outgoing.pack(&Folder::open(&state.root)?, writer, &mut state.notes)?, outgoing))
        });
        let (packed, unpacked) = tokio::join!(pack, session.unpack(WORKSPACE_DIR, reader));
        let ((sent, outgoing), _) = pipe::outcome(packed, unpacked)?;

        let written = Instant::now();
        let sandbox = list(session).await?;
        outgoing.record(sent, &sandbox, &mut self.state().baseline);
        // From then on no write can repeat a stamp that was just recorded.
        sleep_until(written + CLOCK_TICK).await;
        Ok(())
    }

    async fn apply(&self, session: &Session, sandbox: Arc<Listing>) -> Result<Changes> {
        let fetched = self.fetch(session, sandbox).await?;
        self.blocking(|state| {
            let folder = Folder::open(&state.root)?;
            folder.take_turn();
            let plan = fetched.plan(&mut state.baseline, &folder);
            Ok(apply(plan, &folder, &mut state.baseline))
        })
        .await
    }

    async fn fetch(&self, session: &Session, sandbox: Arc<Listing>) -> Result<Fetched> {
        // A write is then either in what is fetched, or has a later stamp than the listed one.
        let tick = sleep(CLOCK_TICK);
        let admit = |state: &mut State| {
            let host = Listing::of_host(&state.root)?;
            let guard = Guard::new(&state.root, &state.reserved, &host, &sandbox);
            let touched = state.baseline.touched(Side::Sandbox, &sandbox);
            let incoming = Incoming::admit(&touched, &sandbox, &guard);
            Ok(Fetched { incoming, spool: Spool::default(), host, sandbox })
        };
        let mut fetched = self.blocking(admit).await?;
        let wanted = std::mem::take(&mut fetched.incoming.wanted);
        if !wanted.is_empty() {
            tick.await;
            let mut spool = self.download(session, &wanted).await;
            // A program in the background can truncate a file just as it is read.
            for _ in 1..ATTEMPTS {
                if spool.as_ref().is_err_and(|error| error.is::<Failure>()) {
                    spool = self.download(session, &wanted).await;
                }
            }
            fetched.spool = spool?;
        }
        Ok(fetched)
    }

    async fn download(&self, session: &Session, files: &[String]) -> Result<Spool> {
        let (mut writer, reader) = tokio::io::duplex(PIPE);
        let reader = BufReader::with_capacity(PIPE, SyncIoBridge::new(reader));
        let pack =
            async move { session.pack(WORKSPACE_DIR, Some(files.to_vec()), &mut writer).await };
        let wanted = files.to_vec();
        let receive = self.blocking(move |_| Spool::receive(reader, &wanted));
        let (packed, received) = tokio::join!(pack, receive);
        Ok(pipe::outcome(packed, received)?.1)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.state.clone();
        tokio::task::spawn_blocking(move || work(&mut lock(&state))).await?
    }
}

impl State {
    fn select(&mut self) -> Result<Option<Outgoing>> {
        let listed_at = SystemTime::now();
        let host = Listing::of_host(&self.root)?;
        let touched = self.baseline.touched(Side::Host, &host);
        if touched.is_empty() {
            return Ok(None);
        }
        let guard = Guard::new(&self.root, &self.reserved, &host, &Listing::default());
        let folder = Folder::open(&self.root)?;
        let (baseline, notes) = (&mut self.baseline, &mut self.notes);
        let outgoing =
            Outgoing::select(touched, (host, listed_at), guard, &folder, baseline, notes);
        Ok(Some(outgoing).filter(|it| !it.is_empty()))
    }
}

impl Fetched {
    fn plan(self, baseline: &mut Baseline, folder: &Folder) -> Plan {
        self.incoming.plan(self.spool, baseline, folder, [&self.host, &self.sandbox])
    }
}

async fn list(session: &Session) -> Result<Listing> {
    Listing::of_sandbox(session.tree(WORKSPACE_DIR).await?)
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no earlier step panicked")
}
