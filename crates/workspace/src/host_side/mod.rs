//! The host's half of every transfer. All of it blocks, and none of it talks to a sandbox.

mod admission;
mod git_share;
mod in_step;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use config::logins::SecretValues;
use model::spec::Spec;
use tree_watch::Watch;

pub(super) use self::admission::PendingChanges;
pub(super) use self::git_share::GitShare;
use crate::changes::Changes;
use crate::guard::withheld::Withheld;
use crate::guard::{Guard, ProtectedPaths};
use crate::receive::apply::apply;
use crate::receive::backup::Backup;
use crate::receive::plan::ApplyPlan;
use crate::scan::ignore_rules::{IgnoreRules, RulesCache};
use crate::scan::{HostScan, ScanExtent};
use crate::send::outgoing::OutgoingChanges;
use crate::store::{RecordKind, UndoStore};
use crate::tree::baseline::{Baseline, Content, TransferSide};
use crate::tree::folder::HostFolder;
use crate::tree::listing::{NodeKind, TreeListing, is_within};
use crate::tree::selection;

pub(super) struct HostSide {
    /// A real path.
    pub(super) root: PathBuf,
    pub(super) store: UndoStore,
    /// What the undo store calls the other side.
    pub(super) source: String,
    /// How to get a file that is held, as words for the report.
    pub(super) remedy: String,
    pub(super) reserved: ProtectedPaths,
    pub(super) include: Vec<String>,
    pub(super) keys: SecretValues,
    pub(super) baseline: Baseline,
    /// Set for the length of one `pull` or `push`.
    pub(super) git_share: GitShare,
    /// What was left out on the way in, until it has been reported.
    pub(super) notes: Changes,
    /// Follows what the last [`select`](Self::select) read.
    pub(super) watch: Watch,
    /// The skipped paths that were reported, each with its change time then, so that none is
    /// reported twice.
    reported: HashMap<(TransferSide, String), i64>,
    cache: RulesCache,
    /// Whether the guard has yet to look again at what went in earlier.
    needs_recheck: bool,
}

impl HostSide {
    pub(super) fn new(root: PathBuf, store: UndoStore) -> Self {
        let (source, remedy, reserved, include, keys, baseline, notes, reported, cache) =
            Default::default();
        Self {
            root,
            store,
            source,
            remedy,
            reserved,
            include,
            keys,
            baseline,
            git_share: GitShare::default(),
            notes,
            watch: Watch::default(),
            reported,
            cache,
            needs_recheck: false,
        }
    }

    pub(super) fn use_spec(&mut self, spec: &Spec) -> Result<()> {
        self.reserved.add(spec);
        // An absolute path may be meant for a build or a mount.
        let ours = spec.include.iter().filter(|it| it.is_relative() || it.starts_with(&self.root));
        self.include = ours.map(|it| selection::inside(&self.root, it)).collect::<Result<_>>()?;
        Ok(())
    }

    pub(super) fn set_sandbox_name(&mut self, sandbox: &str) {
        self.source = sandbox.to_owned();
        self.remedy = format!("`manage pull {sandbox} PATH` applies it");
    }

    /// For when the secrets or `include` have changed. The next transfer checks every file again,
    /// and removes from the sandbox what may no longer be there.
    pub(super) fn recheck_sent_files(&mut self) {
        self.baseline.mark_host_unread();
        self.needs_recheck = true;
    }

    pub(super) fn scan(&mut self) -> Result<HostScan> {
        let (rules, extent) = (IgnoreRules::new(self.include.clone()), ScanExtent::Workspace);
        HostScan::of(&self.root, rules, extent, &mut self.cache, &mut Watch::default())
    }

    /// What has changed on the host and may go in.
    pub(super) fn select(&mut self) -> Result<Option<OutgoingChanges>> {
        let (rules, extent) = (IgnoreRules::new(self.include.clone()), ScanExtent::Workspace);
        let mut scan = HostScan::of(&self.root, rules, extent, &mut self.cache, &mut self.watch)?;
        let touched = self.baseline.touched(TransferSide::Host, &scan.listing);
        let is_recheck = std::mem::take(&mut self.needs_recheck);
        let mut rechecked = if is_recheck { touched.clone() } else { BTreeSet::new() };
        let (mut touched, ignored) =
            self.split_ignored(TransferSide::Host, touched, &scan.listing, &scan.ignore_rules);
        rechecked.retain(|path| !touched.contains(path) && self.baseline.content(path).is_some());
        if touched.is_empty() && ignored.is_empty() && rechecked.is_empty() {
            return Ok(None);
        }
        let guard = self.guard(&scan, &TreeListing::default(), false);
        for path in ignored {
            match guard.keeps_out(&path) {
                Some(protection) => self.notes.skip(&path, protection.reason()),
                None => self.notes.ignore(&path),
            }
        }
        for path in scan.unsendable_repositories.iter().filter(|path| touched.contains(*path)) {
            self.notes.skip(path, "its repository, which does not name this folder as its own");
        }
        let folder = HostFolder::open(&self.root)?;
        // A copy with what has become a secret is replaced at once.
        let is_recalled = |path: &str| is_recheck && guard.concealed(&folder, path).is_some();
        touched.retain(|path| !self.git_share.left_alone.contains(path) || is_recalled(path));
        // A file that went in earlier, is ignored now and holds a login is deleted from the
        // sandbox, not masked.
        for path in rechecked.into_iter().filter(|path| guard.concealed(&folder, path).is_some()) {
            scan.listing.remove(&path);
            touched.insert(path);
        }
        let (baseline, notes) = (&mut self.baseline, &mut self.notes);
        let mut outgoing = OutgoingChanges::select(touched, scan, guard, &folder, baseline, notes);
        let own = &self.git_share.own_repositories;
        outgoing.recalls.retain(|path| is_recheck || !own.iter().any(|it| is_within(path, it)));
        Ok(Some(outgoing).filter(|it| !it.is_empty()))
    }

    /// Whether something that stays behind in the sandbox has changed since it was last reported.
    pub(super) fn is_unreported(&mut self, side: TransferSide, path: &str, mark: i64) -> bool {
        self.reported.insert((side, path.to_owned()), mark) != Some(mark)
    }

    pub(super) fn plan(
        &mut self,
        pending: PendingChanges,
        folder: &HostFolder,
    ) -> Result<ApplyPlan> {
        let PendingChanges { incoming, buffer, scan, sandbox, .. } = pending;
        let sides = [&scan.listing, &*sandbox];
        let mut plan =
            ApplyPlan::new(incoming, buffer, &mut self.baseline, folder, sides, &self.remedy);
        for withdrawal in std::mem::take(&mut self.git_share.withdrawals) {
            let (path, step) = withdrawal.into_step(&mut plan.buffer)?;
            plan.steps.entry(path).or_insert(step);
        }
        Ok(plan)
    }

    pub(super) fn apply(&mut self, pending: PendingChanges, kind: RecordKind) -> Result<Changes> {
        let (plan, folder) = self.plan_to_apply(pending)?;
        Ok(self.carry_out(plan, &folder, kind))
    }

    /// No other transfer writes to the folder until that is dropped.
    pub(super) fn plan_to_apply(
        &mut self,
        pending: PendingChanges,
    ) -> Result<(ApplyPlan, HostFolder)> {
        let folder = HostFolder::open(&self.root)?;
        folder.lock();
        pending.scan.leftovers.iter().for_each(|path| folder.discard(path));
        Ok((self.plan(pending, &folder)?, folder))
    }

    pub(super) fn carry_out(
        &mut self,
        plan: ApplyPlan,
        folder: &HostFolder,
        kind: RecordKind,
    ) -> Changes {
        let (store, root, source) = (&self.store, &self.root, &self.source);
        let backup = Backup { store, root, source, kind, moved_refs: &self.git_share.moved_refs };
        apply(plan, folder, &mut self.baseline, backup)
    }

    /// Splits touched paths into those that travel, and the outermost ignored ones not reported
    /// yet.
    fn split_ignored(
        &mut self,
        side: TransferSide,
        mut touched: BTreeSet<String>,
        listing: &TreeListing,
        ignore_rules: &IgnoreRules,
    ) -> (BTreeSet<String>, Vec<String>) {
        let mut ignored: BTreeMap<String, i64> = BTreeMap::new();
        let mut last: Option<String> = None;
        touched.retain(|path| {
            let node = listing.get(path);
            if last.as_ref().is_none_or(|part| !is_within(path, part)) {
                let was_folder = self.baseline.content(path) == Some(&Content::Folder);
                let is_folder = node.map_or(was_folder, |node| node.kind == NodeKind::Folder);
                last = ignore_rules.leaves_out(path, is_folder).map(String::from);
            }
            if let Some((part, node)) = last.clone().zip(node) {
                // The host's own files are named once, whatever happens to them.
                let changed = if side == TransferSide::Host { 0 } else { node.stamp.2 };
                ignored.entry(part).and_modify(|it| *it = changed.max(*it)).or_insert(changed);
            }
            last.is_none()
        });
        ignored.retain(|part, changed| self.is_unreported(side, part, *changed));
        (touched, ignored.into_keys().collect())
    }

    pub(super) fn guard(&self, scan: &HostScan, sandbox: &TreeListing, has_links: bool) -> Guard {
        let mut reserved = self.reserved.clone();
        reserved.secrets.insert(self.store.path().to_owned());
        let files = scan.listing.iter().filter(|(_, node)| node.kind != NodeKind::Folder);
        let withheld = self.withheld().among(files.map(|(path, _)| self.root.join(path)));
        let unlisted_links = if has_links { scan.unlisted_links() } else { Vec::new() };
        let sides = [&scan.listing, sandbox];
        Guard::new(&scan.root, sides, &unlisted_links, &scan.used_by_git, &reserved, withheld)
    }

    fn withheld(&self) -> Withheld {
        let never = self.reserved.secrets.iter().cloned().chain([self.store.path().to_owned()]);
        Withheld::of(&self.root, never, self.keys.clone())
            .asked_for(self.include.iter().map(Path::new))
    }
}
