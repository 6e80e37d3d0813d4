//! Decides what of a sandbox's changes may be applied. Nothing here writes to the host.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::folder::Folder;
use super::guard::Guard;
use super::listing::{Kind, Listing, SPECIAL, Stamp, parents};
use super::losses::Losses;
use super::spool::{MAX_BYTES, Spool, TOO_MUCH};

/// The touched paths that the guard lets through.
#[derive(Default)]
pub(super) struct Incoming {
    /// The files among them, whose contents are needed.
    pub(super) wanted: Vec<String>,
    admitted: Vec<String>,
    problems: Changes,
    losses: Losses,
}

/// What to do on the host.
pub(super) struct Plan {
    pub(super) steps: Steps,
    pub(super) spool: Spool,
    pub(super) problems: Changes,
    pub(super) losses: Losses,
}

pub(super) type Steps = BTreeMap<String, Step>;

pub(super) struct Step {
    /// What the host has, which is the baseline's version.
    pub(super) old: Option<(Content, Stamp)>,
    pub(super) new: Option<Content>,
    /// The mode and the stamp that `new` has in the sandbox.
    pub(super) mode: u32,
    pub(super) stamp: Option<Stamp>,
}

impl Incoming {
    pub(super) fn admit(touched: &BTreeSet<String>, sandbox: &Listing, guard: &Guard) -> Self {
        let mut this = Self::default();
        let mut room = MAX_BYTES;
        for path in touched {
            if let Some((part, seal)) = guard.seal(path) {
                this.problems.skip(part, seal.reason());
                this.losses.by_rule(path, sandbox.stamp(path));
                continue;
            }
            let shown = sandbox.hiding(path).unwrap_or(path);
            match sandbox.get(shown).map(|node| (&node.kind, node.stamp)) {
                Some((kind @ Kind::Unusable(reason), stamp)) => {
                    this.problems.skip(shown, reason);
                    if *kind != SPECIAL {
                        this.losses.by_accident(shown, Some(stamp));
                    }
                }
                Some((Kind::Link(target), _)) if !guard.allows_link(path, target) => {
                    this.problems.skip(path, "a link that could lead out or to a protected file");
                }
                Some((Kind::File, stamp @ Stamp(size, ..))) if size > room => {
                    this.problems.fail(path, TOO_MUCH);
                    this.losses.by_accident(path, Some(stamp));
                }
                Some((Kind::File, Stamp(size, ..))) => {
                    room -= size;
                    this.wanted.push(path.clone());
                    this.admitted.push(path.clone());
                }
                _ => this.admitted.push(path.clone()),
            }
        }
        this
    }

    /// Compares the three versions of each path. Those that need no step are settled at once.
    pub(super) fn plan(
        self,
        spool: Spool,
        baseline: &mut Baseline,
        folder: &Folder,
        [host, sandbox]: [&Listing; 2],
    ) -> Plan {
        let mut plan =
            Plan { steps: Steps::new(), spool, problems: self.problems, losses: self.losses };
        let gone = self.admitted.iter().filter(|path| sandbox.get(path).is_none());
        let gone: HashSet<_> = gone.map(|path| path.to_lowercase()).collect();
        for path in self.admitted {
            let node = sandbox.get(&path);
            let (mode, stamp) = (node.map_or(0, |node| node.mode), sandbox.stamp(&path));
            let new = match (node.map(|node| &node.kind), plan.spool.get(&path)) {
                (None, _) => None,
                (Some(Kind::Folder), _) => Some(Content::Folder),
                (Some(Kind::Link(target)), _) => Some(Content::Link(target.clone())),
                (Some(_), Some(piece)) => Some(piece.content.clone()),
                // It vanished after it was listed.
                (Some(_), None) => continue,
            };
            if mode & 0o6000 != 0 && new != Some(Content::Folder) {
                plan.problems.skip(&path, "only its setuid or setgid bit, which never comes back");
            }
            if new.as_ref() == baseline.content(&path) {
                baseline.settle(Side::Sandbox, &path, stamp);
                continue;
            }
            // After `mv a A`, a disk that ignores case would show the old file under the new name.
            let is_respelled = host.get(&path).is_none() && gone.contains(&path.to_lowercase());
            let found = if is_respelled { Ok(None) } else { folder.look(&path) };
            let old = match found {
                Ok(found) => found.map(|found| (found.content, found.stamp)),
                Err(error) => {
                    plan.problems.refused_by_host(&path, &error);
                    plan.losses.by_accident(&path, stamp);
                    continue;
                }
            };
            let host_has =
                |it: Option<&Content>| old.as_ref().map(|(old, _)| old.as_ref()) == it.map(Some);
            let blocked =
                host.obstacle(&path).is_some_and(|(part, _)| !plan.steps.contains_key(part));
            if host_has(new.as_ref()) {
                baseline.agree(&path, new);
                baseline.settle(Side::Sandbox, &path, stamp);
            } else if host_has(baseline.content(&path)) && !blocked {
                let old = old.and_then(|(content, stamp)| Some((content?, stamp)));
                plan.steps.insert(path, Step { old, new, mode, stamp });
            } else {
                plan.losses.by_rule(&path, stamp);
                plan.problems.conflicts.insert(path);
            }
        }
        // Twice, since a folder that stays may keep out a file that was moved to its name.
        for _ in 0..2 {
            plan.losses.hold_back(&mut plan.steps, baseline, &mut plan.problems);
            plan.spare_occupied_folders(baseline, host);
        }
        plan
    }
}

impl Plan {
    /// The report as it will be if every step succeeds.
    pub(super) fn forecast(self) -> Changes {
        let mut changes = self.problems;
        self.steps.iter().for_each(|(path, step)| step.report(path, &mut changes));
        changes
    }

    /// A folder stays while the host has something in it that stays.
    fn spare_occupied_folders(&mut self, baseline: &mut Baseline, host: &Listing) {
        let is_removed = |step: &Step| matches!(step.old, Some((Content::Folder, _)));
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
                    self.losses.by_rule(&path, step.stamp);
                    self.problems.conflicts.insert(path);
                }
            }
        }
    }
}

impl Step {
    /// The old and the new content, each unless it is a folder.
    pub(super) fn leaves(&self) -> [Option<&Content>; 2] {
        let old = self.old.as_ref().map(|(content, _)| content);
        [old, self.new.as_ref()].map(|content| content.filter(|it| **it != Content::Folder))
    }

    pub(super) fn report(&self, path: &str, changes: &mut Changes) {
        let list = match self.leaves() {
            [None, None] => return,
            [None, Some(_)] => &mut changes.created,
            [Some(_), Some(_)] => &mut changes.changed,
            [Some(_), None] => &mut changes.deleted,
        };
        list.insert(path.to_owned());
    }
}
