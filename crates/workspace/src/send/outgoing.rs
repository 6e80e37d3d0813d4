//! Which of the host's changes go into a sandbox.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::time::{Duration, UNIX_EPOCH};

use super::packer::{Opened, Packer, Sent};
use crate::changes::Changes;
use crate::guard::Guard;
use crate::scan::HostScan;
use crate::tree::baseline::{Baseline, Content, TransferSide};
use crate::tree::folder::HostFolder;
use crate::tree::listing::{NodeKind, Stamp, TreeListing, is_in_git, is_index, parents};
use crate::tree::times::{self, ArrivingFile};

/// File times come from a clock that may stand still this long, so two writes can share a stamp.
pub(crate) const CLOCK_TICK: Duration = Duration::from_millis(11);

pub(crate) struct OutgoingChanges {
    pub(crate) packer: Packer,
    /// Each with the time that it gets in the sandbox.
    pub(crate) paths: BTreeMap<String, i64>,
    /// Those of the paths that have nothing new but a later time.
    touches: HashSet<String>,
    /// Those of the paths whose earlier copy may hold a login. They are replaced even in a
    /// repository that the sandbox has changed.
    pub(crate) recalls: HashSet<String>,
}

impl OutgoingChanges {
    /// Keeps those of the `touched` paths that really changed and may go in.
    pub(crate) fn select(
        touched: BTreeSet<String>,
        scan: HostScan,
        guard: Guard,
        folder: &HostFolder,
        baseline: &mut Baseline,
        notes: &mut Changes,
    ) -> Self {
        let (paths, touches, recalls) = Default::default();
        let mut this = Self { packer: Packer { scan, guard }, paths, touches, recalls };
        for path in touched {
            let stamp = this.host().stamp(&path);
            let modified = stamp.map_or(0, |stamp| stamp.1);
            let refusal = match this.host().get(&path).map(|node| &node.kind) {
                Some(_) if let Some(protection) = this.packer.guard.keeps_out(&path) => {
                    Some(protection.reason().to_owned())
                }
                Some(NodeKind::Unusable(reason)) => Some(format!("not copied in: {reason}")),
                _ => None,
            };
            if let Some(reason) = refusal {
                notes.skip(&path, reason);
                baseline.mark_seen(TransferSide::Host, &path, stamp);
                continue;
            }
            let agreed = baseline.content(&path);
            if !this.is_as_agreed(&path, agreed, folder, notes) {
                this.paths.insert(path, modified);
            } else if matches!(agreed, Some(Content::File { .. }))
                && baseline.is_later(TransferSide::Host, &path, modified)
                && !is_in_git(&path)
            {
                this.touches.insert(path.clone());
                this.paths.insert(path, modified);
            } else {
                baseline.mark_seen(TransferSide::Host, &path, this.reliable_stamp(&path));
            }
        }
        this
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Holds back whatever would destroy a change in the sandbox that has not been dealt with.
    /// Returns the paths at which the sandbox keeps its own version.
    pub(crate) fn keep_sandbox_changes(
        &mut self,
        baseline: &Baseline,
        sandbox: &TreeListing,
        own_repositories: &HashSet<String>,
    ) -> BTreeSet<String> {
        let mut work = baseline.touched(TransferSide::Sandbox, sandbox);
        work.retain(|path| !is_index(path));
        let present = work.iter().filter(|path| sandbox.get(path).is_some());
        let holding_work: HashSet<_> = present.flat_map(|path| parents(path)).collect();
        // Once the sandbox has changed a `.git`, none of the host's goes in: a mix of the two would
        // be corrupt.
        let repository = |path| self.packer.guard.repository_of(path);
        let mut repositories: HashSet<_> =
            work.iter().filter_map(|path| repository(path)).collect();
        repositories.extend(own_repositories.iter().map(String::as_str));
        // A submodule that the host has added is whole in itself.
        let is_new_submodule = |folder: &str| {
            folder.contains(".git/modules/")
                && sandbox.get(folder).is_none()
                && self.host().is_folder(&format!("{folder}/objects"))
        };

        let (mut going, mut kept) = (BTreeMap::new(), BTreeSet::new());
        for (path, modified) in &self.paths {
            let alike = self.host().is_folder(path) && sandbox.is_folder(path)
                || self.host().get(path).or(sandbox.get(path)).is_none();
            let at_stake = !alike && (work.contains(path) || holding_work.contains(path.as_str()));
            let obstacle =
                sandbox.obstacle(path).map(|(part, _)| part).filter(|it| !going.contains_key(*it));
            let repository = repository(path)
                .filter(|part| repositories.contains(part) && !self.recalls.contains(path))
                .filter(|_| !parents(path).chain([path.as_str()]).any(is_new_submodule));
            match repository.or(obstacle).or(at_stake.then_some(path)) {
                Some(_) if self.touches.contains(path) => {}
                Some(part) => drop(kept.insert(part.to_owned())),
                None => drop(going.insert(path.clone(), *modified)),
            }
        }
        self.paths = going;
        kept
    }

    pub(crate) fn arrange_times(&mut self, sandbox: &TreeListing) {
        let is_file = |path: &str| self.packer.scan.listing.is_file(path) && !is_in_git(path);
        let files = self.paths.iter_mut().filter(|(path, _)| is_file(path));
        let arrivals = files.map(|(path, modified)| ArrivingFile {
            modified,
            replaces: sandbox.get(path).is_some() && !self.touches.contains(path),
        });
        times::arrange(arrivals.collect(), |_| times::built_in(sandbox));
    }

    /// What must be removed from the sandbox before the archive is unpacked.
    pub(crate) fn in_the_way(&self, sandbox: &TreeListing) -> Vec<String> {
        let is_in_the_way = |path: &&String| {
            let differs = self.host().is_folder(path) != sandbox.is_folder(path);
            sandbox.get(path).is_some() && (differs || self.host().get(path).is_none())
        };
        self.paths.keys().filter(is_in_the_way).cloned().collect()
    }

    /// Adds the working tree's files and links that have arrived, given the sandbox as it was.
    pub(crate) fn report(&self, sent: &[Sent], sandbox: &TreeListing, changes: &mut Changes) {
        let was_there = |path: &str| sandbox.get(path).is_some() && !sandbox.is_folder(path);
        let arrived = sent.iter().filter(|it| it.content != Content::Folder).map(|it| &it.path);
        for path in arrived.filter(|it| !is_in_git(it) && !self.touches.contains(*it)) {
            let list = if was_there(path) { &mut changes.changed } else { &mut changes.created };
            list.insert(path.clone());
        }
        let removed = self.in_the_way(sandbox).into_iter();
        changes.deleted.extend(removed.filter(|path| was_there(path) && !is_in_git(path)));
    }

    /// Notes what has arrived, given the sandbox as it is afterwards.
    pub(crate) fn record(&self, sent: Vec<Sent>, sandbox: &TreeListing, baseline: &mut Baseline) {
        for path in self.paths.keys() {
            match self.host().stamp(path) {
                None => baseline.agree(path, None),
                // One that could not be read is not tried again until it changes.
                stamp => baseline.mark_seen(TransferSide::Host, path, stamp),
            }
        }
        for sent in sent {
            // A program in the background may already have changed it.
            let untouched = sandbox.get(&sent.path).filter(|node| sent.is(node));
            let Sent { path, content, .. } = sent;
            baseline.agree(&path, Some(content));
            baseline.mark_seen(TransferSide::Host, &path, self.reliable_stamp(&path));
            if let Some(node) = untouched {
                baseline.mark_seen(TransferSide::Sandbox, &path, Some(node.stamp));
            }
        }
    }

    fn host(&self) -> &TreeListing {
        &self.packer.scan.listing
    }

    /// Whether what would be sent is what has been.
    fn is_as_agreed(
        &mut self,
        path: &str,
        agreed: Option<&Content>,
        folder: &HostFolder,
        notes: &mut Changes,
    ) -> bool {
        let Some(node) = self.host().get(path) else { return agreed.is_none() };
        match (&node.kind, agreed) {
            (NodeKind::Folder, Some(Content::Folder)) => true,
            (NodeKind::Link(target), Some(Content::Link(agreed))) => target == agreed,
            (NodeKind::File, Some(agreed)) => match self.packer.open(folder, path) {
                Ok(Opened::Withheld(why)) => {
                    notes.skip(path, format!("not copied in: it {why}"));
                    // To the sandbox it has been deleted.
                    self.packer.scan.listing.remove(path);
                    self.recalls.insert(path.to_owned());
                    false
                }
                opened => {
                    let mode = node.mode;
                    self.recalls
                        .extend(matches!(opened, Ok(Opened::Masked(_))).then(|| path.into()));
                    let content: io::Result<_> = opened.and_then(|it| it.content(mode));
                    content.is_ok_and(|it| it == *agreed)
                }
            },
            _ => false,
        }
    }

    /// A file that was written just before it was listed could change again under the same stamp.
    fn reliable_stamp(&self, path: &str) -> Option<Stamp> {
        let stamp @ Stamp(_, modified, changed) = self.host().stamp(path)?;
        // Some file systems keep whole seconds only, and FAT every other one.
        let tick = if changed % 1_000_000_000 == 0 { Duration::from_secs(2) } else { CLOCK_TICK };
        let changed = UNIX_EPOCH + Duration::from_nanos(changed.try_into().unwrap_or(0));
        Some(if changed + tick < self.packer.scan.listed_at {
            stamp
        } else {
            Stamp::unsure(modified)
        })
    }
}
