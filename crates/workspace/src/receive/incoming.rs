//! Decides which of a sandbox's changes may come back. Nothing here writes to the host.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use anyhow::Result;

use super::left_behind::LeftBehind;
use crate::changes::Changes;
use crate::guard::masked::Concealed;
use crate::guard::{Guard, Protection};
use crate::scan::HostScan;
use crate::scan::ignore_rules::RulesCache;
use crate::tree::baseline::{Baseline, Content};
use crate::tree::buffer::{FileBuffer, TOO_MUCH};
use crate::tree::folder::HostFolder;
use crate::tree::listing::{Defect, NodeKind, Stamp, TreeListing, is_index, is_within, last_name};
use crate::tree::selection::Selection;

pub(crate) const RUN_UNASKED: &str = "the host's tools would act on it unasked";
pub(crate) const A_LOGIN: &str = "the host keeps a login there";
pub(crate) const LEADS_OUT: &str = "a link that could lead out or to a protected file";
pub(crate) const UNIGNORES: &str = "git would no longer ignore some of the host's files";
const MAX_MERGED: u64 = 64 << 20;
/// Of a `.gitignore`.
const MAX_PATTERNS: u64 = 1 << 20;

/// The touched paths whose versions are compared.
#[derive(Default)]
pub(crate) struct IncomingChanges {
    /// The files among them, whose contents are needed.
    pub(crate) wanted: Vec<String>,
    pub(crate) admitted: Vec<String>,
    /// What never reaches the host, and is only saved. Each with the report's path and reason.
    pub(crate) barred: HashMap<String, (String, &'static str)>,
    /// What reaches the host only by name, each with the reason.
    pub(crate) held: HashMap<String, &'static str>,
    /// What is held until git has done its part, and so is no conflict yet. Each with the reason.
    pub(crate) waiting: HashMap<String, &'static str>,
    /// Files that went in masked or not at all, so the baseline does not have the host's real
    /// content.
    pub(crate) unseen: HashMap<String, Concealed>,
    pub(crate) problems: Changes,
    pub(crate) left_behind: LeftBehind,
}

impl IncomingChanges {
    /// The wanted files take up to `room` bytes.
    pub(crate) fn admit(
        touched: &BTreeSet<String>,
        sandbox: &TreeListing,
        guard: &Guard,
        mut room: u64,
    ) -> Self {
        let mut this = Self::default();
        for path in touched {
            let reported_path = sandbox.hiding(path).unwrap_or(path);
            let node = sandbox.get(reported_path).map(|node| (&node.kind, node.stamp));
            if let Some((part, protection)) = guard.protection(path) {
                if is_index(path) {
                    continue;
                }
                this.left_behind.add_refused(path, sandbox.stamp(path));
                let is_work = matches!(protection, Protection::Settings | Protection::Secret);
                if !is_work
                    || !matches!(node, Some((NodeKind::File | NodeKind::Link(_), Stamp(size, ..))) if size <= room)
                {
                    this.problems.skip(part, protection.reason());
                    continue;
                }
                this.barred.insert(path.clone(), (part.to_owned(), protection.reason()));
            }
            match node {
                Some((NodeKind::Unusable(reason @ Defect::Special), _)) => {
                    this.problems.skip(reported_path, reason);
                    continue;
                }
                Some((NodeKind::Unusable(reason), stamp)) => {
                    this.problems.fail(reported_path, &reason.to_string());
                    this.left_behind.add_failed(reported_path, Some(stamp));
                    continue;
                }
                Some((NodeKind::File, stamp @ Stamp(size, ..))) if size > room => {
                    this.problems.fail(path, TOO_MUCH);
                    this.left_behind.add_failed(path, Some(stamp));
                    continue;
                }
                Some((NodeKind::File, Stamp(size, ..))) => {
                    room -= size;
                    this.wanted.push(path.clone());
                }
                Some((NodeKind::Link(target), _)) if !guard.allows_link(path, target) => {
                    this.barred.entry(path.clone()).or_insert((path.clone(), LEADS_OUT));
                }
                _ => {}
            }
            this.admitted.push(path.clone());
        }
        this
    }

    /// Holds what the host would act on, unless the user named it.
    pub(crate) fn hold_for_review(
        &mut self,
        sandbox: &TreeListing,
        guard: &Guard,
        folder: &HostFolder,
        selection: &Selection,
    ) {
        for path in &self.admitted {
            self.unseen.extend(guard.concealed(folder, path).map(|it| (path.clone(), it)));
            let is_unseen = self.unseen.contains_key(path);
            let why = match guard.holds(path, sandbox.is_link(path)) {
                Some(part) => Some((part, RUN_UNASKED)),
                None => {
                    (is_unseen || guard.is_for_logins(path)).then_some((path.as_str(), A_LOGIN))
                }
            };
            let why = why.filter(|(part, _)| !selection.names(part, path));
            self.held.extend(why.map(|(_, why)| (path.clone(), why)));
        }
    }

    /// Gives each edited file the logins that its masked copy lacked.
    pub(crate) fn put_logins_back(
        &mut self,
        buffer: &mut FileBuffer,
        baseline: &Baseline,
    ) -> Result<()> {
        for (path, concealed) in &self.unseen {
            let edited = buffer
                .get(path)
                .filter(|it| it.size <= MAX_MERGED && Some(&it.content) != baseline.content(path));
            if let Some(&Content::File { executable, .. }) = edited.map(|it| &it.content)
                && let Some(whole) = concealed.put_back(buffer.read(path)?)
            {
                buffer.add(path, &whole[..], if executable { 0o755 } else { 0o644 })?;
            }
        }
        // If the host's has changed meanwhile, that is a conflict like any other.
        self.unseen.retain(|path, concealed| concealed.is_seen_as(baseline.content(path)));
        Ok(())
    }

    /// Holds a `.gitignore` that would open the host's ignored files to the next transfer.
    pub(crate) fn hold_unignoring(
        &mut self,
        buffer: &FileBuffer,
        host: &HostScan,
        selection: &Selection,
        cache: &mut RulesCache,
    ) {
        let is_rules = |path: &&String| {
            last_name(path).eq_ignore_ascii_case(".gitignore") && !selection.names(path, path)
        };
        let files: Vec<_> = self.admitted.iter().filter(is_rules).collect();
        let mut unignores = |files: &[&String], folder: &str| {
            let mut ignore_rules = host.ignore_rules.clone();
            for path in files {
                let mut text = Vec::new();
                // One that is gone, or is no longer a file, has no patterns.
                let _ =
                    buffer.read(path).and_then(|it| it.take(MAX_PATTERNS).read_to_end(&mut text));
                ignore_rules.set_patterns(folder_of(path), text, cache);
            }
            let mut ignored = host.ignored.iter().filter(|path| is_within(path, folder));
            ignored
                .any(|path| ignore_rules.leaves_out(path, host.listing.is_folder(path)).is_none())
        };
        let mut harmless = Vec::new();
        for path in files {
            let is_overlong = buffer.get(path).is_some_and(|piece| piece.size > MAX_PATTERNS);
            // Each is tried alone: another `.gitignore` that ignores the same files might not be
            // applied.
            if is_overlong || unignores(&[path], folder_of(path)) {
                self.held.insert(path.clone(), UNIGNORES);
            } else {
                harmless.push(path);
            }
        }
        if harmless.len() > 1 && unignores(&harmless, "") {
            self.held.extend(harmless.into_iter().map(|path| (path.clone(), UNIGNORES)));
        }
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
