//! Keeps a folder of the host and a sandbox's workspace in step, over a session.

mod sending;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow};
use config::Variables;
use config::logins::SecretValues;
use model::spec::{InstanceName, Spec, VariableName};
use report::Hint;
use session::Session;
use tokio::time::sleep;
use tree_watch::Watch;
use wire::layout::WORKSPACE_DIR;

use self::sending::SendOutcome;
use self::view::{Look, SandboxView};
use crate::changes::Changes;
use crate::host_side::{HostSide, PendingChanges};
use crate::receive::fetch;
use crate::scan::ScanExtent;
use crate::send::outgoing::CLOCK_TICK;
use crate::store::{RecordKind, UndoStore};
use crate::tree::baseline::{Baseline, Content, TransferSide};
use crate::tree::buffer::{FileBuffer, MAX_BYTES};
use crate::tree::listing::{TreeListing, is_within};
use crate::tree::selection::Selection;

/// This many events and open files are dealt with without a change of threads.
const AT_A_GLANCE: usize = 128;

/// Serves one container. Its disk work runs on other threads, which share the host's half.
pub struct Mirror {
    host: Arc<Mutex<HostSide>>,
    /// Nothing has run yet, so the sandbox's files came with its image and may be overwritten.
    is_fresh: bool,
    /// Kept until [`set_container`](Self::set_container), which reads the secrets that it names.
    spec: Option<Spec>,
    /// `None` unless it watches.
    view: Option<SandboxView>,
    /// What the last `send` came to. It holds while the host and the baseline stay as they are.
    sent: Option<SendOutcome>,
    /// The listing that `apply_back` has dealt with, by the ignore rules of the last `send`.
    applied: Option<Arc<TreeListing>>,
}

impl Mirror {
    /// For a container in which nothing has run yet. `None` if the spec has no workspace.
    pub fn of(spec: &Spec) -> Result<Option<Self>> {
        let Some(folder) = &spec.workspace else { return Ok(None) };
        let mirror = Self::resume(folder, UndoStore::of_user()?, Baseline::default(), true)?;
        mirror.host().use_spec(spec)?;
        Ok(Some(Self { spec: Some(spec.clone()), ..mirror }))
    }

    /// Tells it which container it serves, before the first [`send`](Self::send).
    pub fn set_container(
        &mut self,
        name: &InstanceName,
        placeholders: &BTreeMap<VariableName, String>,
        variables: &Variables,
    ) {
        let keys = self.spec.take().map(|spec| SecretValues::new(&spec, placeholders, variables));
        let host = &mut *self.host();
        host.set_sandbox_name(name.as_str());
        host.keys = keys.unwrap_or_default();
    }

    /// For a client that stays: from their next scans on, a side is scanned only if it may have changed.
    pub fn watch(&mut self) {
        if self.view.is_none() {
            self.view = Some(SandboxView::default());
            self.host().watch = Watch::on();
        }
    }

    /// Every later transfer scans in full.
    pub fn stop_watching(&mut self) {
        if self.view.take().is_some() {
            (self.sent, self.applied) = (None, None);
            let watch = std::mem::take(&mut self.host().watch);
            // The kernel takes milliseconds over it.
            tokio::task::spawn_blocking(move || drop(watch));
        }
    }

    /// Copies in what changed on the host. Returns the paths at which the sandbox has a change of
    /// its own, which it keeps.
    pub async fn send(&mut self, session: &Session) -> Result<BTreeSet<String>> {
        Ok(self.send_files(session).await?.conflicts)
    }

    /// Applies what changed in the sandbox. A problem is reported once; after a conflict the next
    /// [`send`](Self::send) gives the sandbox the host's version.
    pub async fn apply_back(&mut self, session: &Session) -> Result<Changes> {
        let applied = async {
            let last = self.applied.take();
            let sandbox = self.list(session, Look::IfChanged).await?;
            // The host may have stopped ignoring something that the sandbox has.
            let is_applied =
                last.is_some_and(|it| Arc::ptr_eq(&it, &sandbox)) && self.is_host_quiet().await?;
            let (mut changes, mut touched, mut repositories): (Changes, _, BTreeMap<_, _>) =
                Default::default();
            if !is_applied
                && !self.host().baseline.touched(TransferSide::Sandbox, &sandbox).is_empty()
            {
                let mut pending =
                    self.fetch(session, sandbox.clone(), Selection::default()).await?;
                touched = std::mem::take(&mut pending.touched);
                repositories = std::mem::take(&mut pending.repositories);
                changes = self.blocking(|host| host.apply(pending, RecordKind::Transfer)).await?;
            }
            // What failed may be tried again.
            self.applied = changes.failures.is_empty().then(|| sandbox.clone());
            let host = &mut *self.host();
            mark_seen(&mut host.baseline, touched, &sandbox, &changes);
            repositories
                .retain(|path, mark| !host.is_unreported(TransferSide::Sandbox, path, *mark));
            changes.skipped.retain(|it| !repositories.contains_key(&it.path));
            changes.committed.retain(|it| repositories.keys().all(|part| !is_within(it, part)));
            changes.skipped.append(&mut host.notes.skipped);
            anyhow::Ok(changes)
        };
        applied.await.context("cannot apply the workspace's changes")
    }

    pub(crate) fn resume(
        folder: &Path,
        store: UndoStore,
        baseline: Baseline,
        is_fresh: bool,
    ) -> Result<Self> {
        let root = crate::check(folder)?;
        if store.path().starts_with(&root) || root.starts_with(store.path()) {
            let error = anyhow!("the workspace overlaps the undo store {}", store.path().display());
            return Err(error.hint("set XDG_STATE_HOME to a folder outside it"));
        }
        let mut host = HostSide::new(root, store);
        host.baseline = baseline;
        Ok(Self {
            host: Arc::new(Mutex::new(host)),
            is_fresh,
            spec: None,
            view: None,
            sent: None,
            applied: None,
        })
    }

    pub(crate) fn host(&self) -> MutexGuard<'_, HostSide> {
        lock(&self.host)
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.is_fresh
    }

    pub(crate) async fn fetch(
        &self,
        session: &Session,
        sandbox: Arc<TreeListing>,
        selection: Selection,
    ) -> Result<PendingChanges> {
        // Fetching waits one tick of the file clock after the listing. So a write is either in what
        // is fetched, or changes the listed stamp and is noticed next time.
        let tick = sleep(CLOCK_TICK);
        let admit = move |host: &mut HostSide| {
            Ok((host.admit(sandbox, &selection, ScanExtent::Workspace, MAX_BYTES)?, selection))
        };
        let (mut pending, selection) = self.blocking(admit).await?;
        let wanted = &pending.incoming.wanted;
        if !wanted.is_empty() {
            tick.await;
            pending.buffer = fetch::files(session, WORKSPACE_DIR, wanted, FileBuffer::new).await?;
        }
        self.host().review(&mut pending, &selection)?;
        Ok(pending)
    }

    async fn is_host_quiet(&self) -> Result<bool> {
        let is_quiet = self.host().watch.is_quiet_at_a_glance(AT_A_GLANCE);
        Ok(is_quiet || self.blocking(|host| Ok(host.watch.is_quiet())).await?)
    }

    async fn list(&mut self, session: &Session, look: Look) -> Result<Arc<TreeListing>> {
        match &mut self.view {
            Some(view) => view.list(session, look).await,
            None => list(session).await.map(Arc::new),
        }
    }

    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut HostSide) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.host.clone();
        tokio::task::spawn_blocking(move || work(&mut lock(&host))).await?
    }
}

/// Marks the touched paths as seen. A conflict whose sandbox version could not be saved stays
/// unseen, so that the next transfer does not overwrite the only copy.
fn mark_seen(
    baseline: &mut Baseline,
    touched: BTreeSet<String>,
    sandbox: &TreeListing,
    changes: &Changes,
) {
    for path in touched.iter().filter(|path| sandbox.hiding(path).is_none()) {
        if changes.conflicts.contains(path) || changes.held_back.contains(path) {
            if changes.failures.contains_key(path) {
                continue;
            }
            baseline.agree(path, Some(Content::Disputed));
        }
        baseline.mark_seen(TransferSide::Sandbox, path, sandbox.stamp(path));
    }
}

pub(crate) async fn list(session: &Session) -> Result<TreeListing> {
    TreeListing::of_sandbox(session.tree(WORKSPACE_DIR).await?)
}

fn lock(host: &Mutex<HostSide>) -> MutexGuard<'_, HostSide> {
    host.lock().expect("no earlier step panicked")
}
