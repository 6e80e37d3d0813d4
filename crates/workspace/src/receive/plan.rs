//! Compares the three versions of each path that may come back. Nothing here writes to the host.

use std::collections::{BTreeMap, HashSet};

use super::incoming::IncomingChanges;
use super::left_behind::LeftBehind;
use super::step::{ApplyStep, ApplySteps};
use crate::changes::Changes;
use crate::store::{UndoEntry, Version};
use crate::tree::baseline::{Baseline, Content, TransferSide};
use crate::tree::buffer::FileBuffer;
use crate::tree::folder::HostFolder;
use crate::tree::listing::{NodeKind, Stamp, TreeListing, parents};

/// What to do on the host.
pub(crate) struct ApplyPlan {
    pub(crate) steps: ApplySteps,
    /// Files with nothing new but a later time, each with its stamp on the host.
    pub(crate) touches: Vec<(String, Stamp, i64)>,
    /// Every change that the host does not have yet. Those that stay so are saved.
    pub(crate) unapplied: BTreeMap<String, UndoEntry>,
    pub(crate) buffer: FileBuffer,
    pub(crate) problems: Changes,
    pub(crate) left_behind: LeftBehind,
}

impl ApplyPlan {
    /// Paths that need no step are settled at once. `remedy` says how to get what is held.
    pub(crate) fn new(
        incoming: IncomingChanges,
        buffer: FileBuffer,
        baseline: &mut Baseline,
        folder: &HostFolder,
        [host, sandbox]: [&TreeListing; 2],
        remedy: &str,
    ) -> Self {
        let IncomingChanges {
            admitted, barred, held, waiting, unseen, problems, left_behind, ..
        } = incoming;
        let (steps, touches, unapplied) = Default::default();
        let mut plan = Self { steps, touches, unapplied, buffer, problems, left_behind };
        let gone = admitted.iter().filter(|path| sandbox.get(path).is_none());
        let gone: HashSet<_> = gone.map(|path| path.to_lowercase()).collect();
        for path in admitted {
            let node = sandbox.get(&path);
            let (mode, stamp) = (node.map_or(0, |node| node.mode), sandbox.stamp(&path));
            let modified = stamp.map_or(0, |stamp| stamp.1);
            let new = match (node.map(|node| &node.kind), plan.buffer.get(&path)) {
                (None, _) => None,
                (Some(NodeKind::Folder), _) => Some(Content::Folder),
                (Some(NodeKind::Link(target)), _) => Some(Content::Link(target.clone())),
                (Some(_), Some(piece)) => Some(piece.content.clone()),
                // It vanished after it was listed.
                (Some(_), None) => continue,
            };
            if mode & 0o6000 != 0 && new != Some(Content::Folder) {
                plan.problems.skip(&path, "only its setuid or setgid bit, which never comes back");
            }
            if new.as_ref() == baseline.content(&path) {
                if !barred.contains_key(&path) && !held.contains_key(&path) {
                    plan.follow_touch(&path, modified, baseline, folder);
                }
                baseline.mark_seen(TransferSide::Sandbox, &path, stamp);
                continue;
            }
            let saved = new.clone().map(|content| Version { content, mode, modified_ns: modified });
            let instead = baseline.content(&path).cloned();
            let entry = UndoEntry { saved, instead, is_barred: barred.contains_key(&path) };
            let entry = plan.unapplied.entry(path.clone()).or_insert(entry);
            if let Some((part, reason)) = barred.get(&path) {
                plan.problems.skip(part, reason);
                continue;
            }
            // After `mv a A`, a disk that ignores case would show the old file under the new name.
            let is_respelled = host.get(&path).is_none() && gone.contains(&path.to_lowercase());
            let found = if is_respelled { Ok(None) } else { folder.look(&path) };
            let old = match found {
                Ok(found) => found.map(|found| (found.content, found.stamp)),
                Err(error) => {
                    plan.problems.refused_by_host(&path, &error);
                    plan.left_behind.add_failed(&path, stamp);
                    continue;
                }
            };
            if unseen.contains_key(&path) {
                entry.instead = old.as_ref().and_then(|(content, _)| content.clone());
            }
            let host_has =
                |it: Option<&Content>| old.as_ref().map(|(old, _)| old.as_ref()) == it.map(Some);
            let blocked =
                host.obstacle(&path).is_some_and(|(part, _)| !plan.steps.contains_key(part));
            if host_has(new.as_ref()) {
                plan.unapplied.remove(&path);
                baseline.agree(&path, new);
                baseline.mark_seen(TransferSide::Sandbox, &path, stamp);
            } else if let Some(why) = waiting.get(&path) {
                if entry.has_file_or_link() {
                    plan.problems.hold(&path, &format!("{why}; {remedy} now"));
                }
            } else if !host_has(entry.instead.as_ref()) || blocked {
                plan.left_behind.add_refused(&path, stamp);
                plan.problems.conflicts.insert(path);
            } else if let Some(why) = held.get(&path) {
                if entry.has_file_or_link() {
                    plan.problems.hold(&path, &format!("{why}; after a review, {remedy}"));
                }
            } else {
                let old = old.and_then(|(content, stamp)| Some((content?, stamp)));
                let step = ApplyStep { old, new, mode, stamp, modified, is_withdrawal: false };
                plan.steps.insert(path, step);
            }
        }
        // Twice: a folder that is spared blocks a file that was moved to its name, whose old copy
        // must then be kept too.
        for _ in 0..2 {
            plan.left_behind.hold_back(&mut plan.steps, baseline, &mut plan.problems);
            plan.spare_occupied_folders(baseline, host);
        }
        plan
    }

    /// The report as it will be if every step succeeds.
    pub(crate) fn forecast(self) -> Changes {
        let mut changes = self.problems;
        self.steps.iter().for_each(|(path, step)| step.report(path, &mut changes));
        changes
    }

    /// Passes on a later time with the same content, since people `touch` a file to force a
    /// rebuild.
    fn follow_touch(
        &mut self,
        path: &str,
        modified: i64,
        baseline: &Baseline,
        folder: &HostFolder,
    ) {
        let agreed = baseline.content(path).filter(|it| matches!(it, Content::File { .. }));
        if agreed.is_some()
            && baseline.is_later(TransferSide::Sandbox, path, modified)
            && let Ok(Some(found)) = folder.look(path)
            && found.content.as_ref() == agreed
            && found.stamp.1 < modified
        {
            self.touches.push((path.to_owned(), found.stamp, modified));
        }
    }

    /// A folder stays while the host has something in it that stays.
    fn spare_occupied_folders(&mut self, baseline: &mut Baseline, host: &TreeListing) {
        let is_removed = |step: &ApplyStep| matches!(step.old, Some((Content::Folder, _)));
        if !self.steps.values().any(is_removed) {
            return;
        }
        let staying = host.iter().filter(|(path, _)| !self.steps.contains_key(*path));
        let occupied: HashSet<_> = staying.flat_map(|(path, _)| parents(path)).collect();
        let spared = self
            .steps
            .extract_if(.., |path, step| is_removed(step) && occupied.contains(path.as_str()));
        for (path, step) in spared {
            match step.new {
                None => baseline.agree(&path, None),
                Some(_) => {
                    self.left_behind.add_refused(&path, step.stamp);
                    self.problems.conflicts.insert(path);
                }
            }
        }
    }
}
