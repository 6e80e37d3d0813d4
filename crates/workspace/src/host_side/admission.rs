//! Picks from the other side's changes those to compare with the host's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use tree_watch::Watch;

use super::HostSide;
use crate::receive::incoming::IncomingChanges;
use crate::scan::ignore_rules::{ENVIRONMENT_MARK, IgnoreRules};
use crate::scan::{HostScan, ScanExtent};
use crate::tree::baseline::TransferSide;
use crate::tree::buffer::FileBuffer;
use crate::tree::folder::HostFolder;
use crate::tree::listing::{TreeListing, is_index};
use crate::tree::selection::Selection;

/// The other side's changes, on their way to being applied.
pub(crate) struct PendingChanges {
    pub(crate) incoming: IncomingChanges,
    pub(crate) buffer: FileBuffer,
    /// The paths to mark as seen once this is applied. Changes under `.git` are never among them:
    /// they must keep counting as the sandbox's work, or the host's next commit would overwrite
    /// them.
    pub(crate) touched: BTreeSet<String>,
    /// The repositories with such changes, each with a number that changes when they do.
    pub(crate) repositories: BTreeMap<String, i64>,
    pub(crate) scan: HostScan,
    pub(crate) sandbox: Arc<TreeListing>,
}

impl HostSide {
    /// Picks from the sandbox's changes, whose files may take `room` bytes. They are still to be fetched.
    pub(crate) fn admit(
        &mut self,
        sandbox: Arc<TreeListing>,
        selection: &Selection,
        extent: ScanExtent,
        room: u64,
    ) -> Result<PendingChanges> {
        selection
            .require(|path| sandbox.get(path).is_some() || self.baseline.content(path).is_some())?;
        let scan = self.scan_against(&sandbox, extent, |ignore_rules| {
            let is_ignored =
                |it: &&String| ignore_rules.leaves_out(it, sandbox.is_folder(it)).is_some();
            selection.0.iter().filter(is_ignored).cloned().collect()
        })?;
        let mut touched = self.baseline.touched(TransferSide::Sandbox, &sandbox);
        touched.retain(|path| selection.covers(path) && !self.git_share.left_alone.contains(path));
        let (mut touched, ignored) =
            self.split_ignored(TransferSide::Sandbox, touched, &sandbox, &scan.ignore_rules);

        let guard = self.guard(&scan, &sandbox, touched.iter().any(|it| sandbox.is_link(it)));
        let mut incoming = IncomingChanges::admit(&touched, &sandbox, &guard, room);
        incoming.hold_for_review(&sandbox, &guard, &HostFolder::open(&self.root)?, selection);
        incoming.waiting = std::mem::take(&mut self.git_share.waiting);
        ignored.iter().for_each(|path| incoming.problems.ignore(path));
        let mut repositories: BTreeMap<String, i64> = BTreeMap::new();
        touched.retain(|path| {
            let Some(part) = guard.repository_of(path) else { return true };
            incoming.problems.committed.extend(owner_of_object(path, &sandbox).map(String::from));
            let changed = sandbox.stamp(path).filter(|_| !is_index(path)).map_or(0, |it| it.2);
            let mark = repositories.entry(part.to_owned()).or_default();
            *mark = mark.wrapping_add(changed).wrapping_add((!is_index(path)).into());
            false
        });
        Ok(PendingChanges {
            incoming,
            buffer: FileBuffer::default(),
            touched,
            repositories,
            scan,
            sandbox,
        })
    }

    /// Like [`admit`](Self::admit), for contents that are already in `buffer`, and with no path
    /// barred. With a selection, the paths that it does not name may still be held for review.
    pub(crate) fn accept(
        &mut self,
        paths: BTreeSet<String>,
        sandbox: TreeListing,
        buffer: FileBuffer,
        selection: Option<&Selection>,
    ) -> Result<PendingChanges> {
        let scan = self.scan_against(&sandbox, ScanExtent::Towards(&paths), |ignore_rules| {
            let parts = paths.iter().filter_map(|it| {
                ignore_rules.leaves_out(it, true).or(ignore_rules.leaves_out(it, false))
            });
            parts.map(String::from).collect()
        })?;
        let incoming =
            IncomingChanges { admitted: Vec::from_iter(paths), ..IncomingChanges::default() };
        let (touched, repositories) = Default::default();
        let mut pending = PendingChanges {
            incoming,
            buffer,
            touched,
            repositories,
            scan,
            sandbox: sandbox.into(),
        };
        if let Some(selection) = selection {
            let guard = self.guard(&pending.scan, &pending.sandbox, false);
            let folder = HostFolder::open(&self.root)?;
            pending.incoming.hold_for_review(&pending.sandbox, &guard, &folder, selection);
            self.review(&mut pending, selection)?;
        }
        Ok(pending)
    }

    /// The part of [`admit`](Self::admit) that needs the files' contents.
    pub(crate) fn review(
        &mut self,
        pending: &mut PendingChanges,
        selection: &Selection,
    ) -> Result<()> {
        pending.incoming.hold_unignoring(
            &pending.buffer,
            &pending.scan,
            selection,
            &mut self.cache,
        );
        pending.incoming.put_logins_back(&mut pending.buffer, &self.baseline)
    }

    /// `exceptions` names the ignored paths that travel this once.
    fn scan_against(
        &mut self,
        sandbox: &TreeListing,
        extent: ScanExtent,
        exceptions: impl FnOnce(&IgnoreRules) -> BTreeSet<String>,
    ) -> Result<HostScan> {
        let mut scan = |include: Vec<String>| {
            let mut ignore_rules = IgnoreRules::new(include);
            let marked = sandbox.iter().filter_map(|(path, _)| path.rsplit_once('/'));
            marked
                .filter(|(_, name)| *name == ENVIRONMENT_MARK)
                .for_each(|(it, _)| ignore_rules.add_environment(it));
            HostScan::of(&self.root, ignore_rules, extent, &mut self.cache, &mut Watch::default())
        };
        let first = scan(self.include.clone())?;
        let exceptions = exceptions(&first.ignore_rules);
        if exceptions.is_empty() {
            return Ok(first);
        }
        scan(self.include.iter().cloned().chain(exceptions).collect())
    }
}

/// The git folder in which `path` is an object or a pack.
fn owner_of_object<'a>(path: &'a str, sandbox: &TreeListing) -> Option<&'a str> {
    let mut owners = path.match_indices("/objects/").map(|(at, _)| &path[..at]);
    owners.find(|it| sandbox.is_file(path) && sandbox.is_file(&format!("{it}/HEAD")))
}
