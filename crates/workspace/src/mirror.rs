//! Keeps a folder of the host and a sandbox's workspace in step, over a session.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufWriter;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow};
use config::Variables;
use config::logins::Keys;
use host::pipe;
use model::spec::{InstanceName, Spec, VariableName};
use report::Hint;
use session::Session;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::io::SyncIoBridge;
use wire::layout::WORKSPACE_DIR;

use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::choice::Choice;
use super::fetch::{self, PIPE};
use super::folder::Folder;
use super::host_side::{Fetched, Host};
use super::listing::{Listing, is_within};
use super::outgoing::{CLOCK_TICK, Outgoing};
use super::plan::Plan;
use super::spool::{MAX_BYTES, Spool};
use super::store::{Occasion, Store};
use super::survey::Reach;

/// Serves one container. Its disk work runs on other threads, which share the host's half.
pub struct Mirror {
    host: Arc<Mutex<Host>>,
    /// Whatever the sandbox holds came with its image, and is nobody's work.
    is_fresh: bool,
    /// That of a container which has not been met yet.
    spec: Option<Spec>,
}

impl Mirror {
    /// For a container in which nothing has run yet. `None` if the spec has no workspace.
    pub fn of(spec: &Spec) -> Result<Option<Self>> {
        let Some(folder) = &spec.workspace else { return Ok(None) };
        let mirror = Self::resume(folder, Store::of_user()?, Baseline::default(), true)?;
        mirror.host().obey(spec)?;
        Ok(Some(Self { spec: Some(spec.clone()), ..mirror }))
    }

    /// Tells it which container it serves, before the first [`send`](Self::send).
    pub fn meet(
        &mut self,
        name: &InstanceName,
        placeholders: &BTreeMap<VariableName, String>,
        variables: &Variables,
    ) {
        let keys = self.spec.take().map(|spec| Keys::new(&spec, placeholders, variables));
        let host = &mut *self.host();
        host.serve(name.as_str());
        host.keys = keys.unwrap_or_default();
    }

    /// Copies in what changed on the host. Returns the paths at which the sandbox has a change of
    /// its own, which it keeps.
    pub async fn send(&mut self, session: &Session) -> Result<BTreeSet<String>> {
        self.try_send(session).await.context("cannot copy the workspace in")
    }

    /// Applies what changed in the sandbox. A problem is reported once; after a conflict the next
    /// [`send`](Self::send) gives the sandbox the host's version.
    pub async fn apply_back(&mut self, session: &Session) -> Result<Changes> {
        let applied = async {
            let sandbox = Arc::new(list(session).await?);
            let (mut changes, mut touched, mut repositories): (Changes, _, BTreeMap<_, _>) =
                Default::default();
            if !self.host().baseline.touched(Side::Sandbox, &sandbox).is_empty() {
                let mut fetched = self.fetch(session, sandbox.clone(), Choice::default()).await?;
                touched = std::mem::take(&mut fetched.touched);
                repositories = std::mem::take(&mut fetched.repositories);
                changes = self.blocking(|host| host.apply(fetched, Occasion::Transfer)).await?;
            }
            let host = &mut *self.host();
            settle(&mut host.baseline, touched, &sandbox, &changes);
            repositories.retain(|path, mark| !host.is_news(Side::Sandbox, path, *mark));
            changes.skipped.retain(|it| !repositories.contains_key(&it.path));
            changes.committed.retain(|it| repositories.keys().all(|part| !is_within(it, part)));
            changes.skipped.append(&mut host.notes.skipped);
            anyhow::Ok(changes)
        };
        applied.await.context("cannot apply the workspace's changes")
    }

    pub(super) fn resume(
        folder: &Path,
        store: Store,
        baseline: Baseline,
        is_fresh: bool,
    ) -> Result<Self> {
        let root = super::check(folder)?;
        if store.path().starts_with(&root) || root.starts_with(store.path()) {
            let error = anyhow!("the workspace overlaps the undo store {}", store.path().display());
            return Err(error.hint("set XDG_STATE_HOME to a folder outside it"));
        }
        let mut host = Host::new(root, store);
        host.baseline = baseline;
        Ok(Self { host: Arc::new(Mutex::new(host)), is_fresh, spec: None })
    }

    /// Like [`apply_back`](Self::apply_back), but a problem stays until somebody resolves it.
    pub(super) async fn pull(&mut self, session: &Session, choice: Choice) -> Result<Changes> {
        let fetched = self.fetch(session, Arc::new(list(session).await?), choice).await?;
        self.blocking(|host| host.apply(fetched, Occasion::Transfer)).await
    }

    pub(super) async fn plan(
        &mut self,
        session: &Session,
        choice: Choice,
    ) -> Result<(Plan, Folder)> {
        let fetched = self.fetch(session, Arc::new(list(session).await?), choice).await?;
        self.blocking(|host| {
            let folder = Folder::open(&host.root)?;
            Ok((host.plan(fetched, &folder), folder))
        })
        .await
    }

    pub(super) fn host(&self) -> MutexGuard<'_, Host> {
        lock(&self.host)
    }

    async fn try_send(&mut self, session: &Session) -> Result<BTreeSet<String>> {
        let outgoing = self.blocking(Host::select).await?;
        if outgoing.is_none() && !self.is_fresh {
            return Ok(BTreeSet::new());
        }
        let sandbox = list(session).await?;
        if std::mem::take(&mut self.is_fresh) {
            let baseline = &mut self.host().baseline;
            sandbox
                .iter()
                .for_each(|(path, node)| baseline.settle(Side::Sandbox, path, Some(node.stamp)));
        }
        let Some(mut outgoing) = outgoing else { return Ok(BTreeSet::new()) };
        let kept = outgoing.spare_work(&self.host().baseline, &sandbox);
        if !outgoing.is_empty() {
            outgoing.arrange_times(&sandbox);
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
        let pack = self.blocking(move |host| {
            let folder = Folder::open(&host.root)?;
            Ok((outgoing.packer.pack(&outgoing.paths, &folder, writer, &mut host.notes)?, outgoing))
        });
        let (packed, unpacked) = tokio::join!(pack, session.unpack(WORKSPACE_DIR, reader));
        let ((sent, outgoing), _) = pipe::outcome(packed, unpacked)?;

        let written = Instant::now();
        let sandbox = list(session).await?;
        outgoing.record(sent, &sandbox, &mut self.host().baseline);
        // From then on no write can repeat a stamp that was just recorded.
        sleep_until(written + CLOCK_TICK).await;
        Ok(())
    }

    async fn fetch(
        &self,
        session: &Session,
        sandbox: Arc<Listing>,
        choice: Choice,
    ) -> Result<Fetched> {
        // A write is then either in what is fetched, or has a later stamp than the listed one.
        let tick = sleep(CLOCK_TICK);
        let admit = move |host: &mut Host| {
            Ok((host.admit(sandbox, &choice, Reach::Workspace, MAX_BYTES)?, choice))
        };
        let (mut fetched, choice) = self.blocking(admit).await?;
        let wanted = &fetched.incoming.wanted;
        if !wanted.is_empty() {
            tick.await;
            fetched.spool = fetch::files(session, WORKSPACE_DIR, wanted, Spool::new).await?;
        }
        self.host().review(&mut fetched, &choice)?;
        Ok(fetched)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.host.clone();
        tokio::task::spawn_blocking(move || work(&mut lock(&host))).await?
    }
}

/// Notes that the touched paths have been dealt with, but for a conflict that could not be saved.
fn settle(
    baseline: &mut Baseline,
    touched: BTreeSet<String>,
    sandbox: &Listing,
    changes: &Changes,
) {
    for path in touched.iter().filter(|path| sandbox.hiding(path).is_none()) {
        if changes.conflicts.contains(path) || changes.held_back.contains(path) {
            if changes.failures.contains_key(path) {
                continue;
            }
            baseline.agree(path, Some(Content::Disputed));
        }
        baseline.settle(Side::Sandbox, path, sandbox.stamp(path));
    }
}

async fn list(session: &Session) -> Result<Listing> {
    Listing::of_sandbox(session.tree(WORKSPACE_DIR).await?)
}

fn lock(host: &Mutex<Host>) -> MutexGuard<'_, Host> {
    host.lock().expect("no earlier step panicked")
}
