//! The host's changes on their way into a sandbox.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use session_protocol::archive::append_symlink;
use tar::{EntryType, Header};

use super::baseline::{Baseline, Content, Hashing, Side};
use super::changes::Changes;
use super::folder::Folder;
use super::guard::{Guard, Seal};
use super::listing::{Kind, Listing, Stamp, parents};

/// File times come from a clock that may stand still this long, so two writes can share a stamp.
pub(super) const CLOCK_TICK: Duration = Duration::from_millis(11);

pub(super) struct Outgoing {
    host: Listing,
    listed_at: SystemTime,
    guard: Guard,
    paths: BTreeSet<String>,
}

/// What was put in the archive.
pub(super) struct Sent {
    path: String,
    content: Content,
    /// The size and the modification time that a file has in the sandbox until it is changed.
    marks: Option<(u64, i64)>,
}

impl Outgoing {
    /// Keeps those of the `touched` paths that really changed and may go in.
    pub(super) fn select(
        touched: BTreeSet<String>,
        (host, listed_at): (Listing, SystemTime),
        guard: Guard,
        folder: &Folder,
        baseline: &mut Baseline,
        notes: &mut Changes,
    ) -> Self {
        let mut this = Self { host, listed_at, guard, paths: BTreeSet::new() };
        for path in touched {
            let refusal = match this.host.get(&path).map(|node| &node.kind) {
                Some(_) if let Some(seal) = this.guard.keeps_out(&path) => {
                    Some(seal.reason().to_owned())
                }
                Some(Kind::Unusable(reason)) => Some(format!("not copied in: {reason}")),
                _ => None,
            };
            let is_as_agreed = || match baseline.content(&path) {
                None => this.host.get(&path).is_none(),
                agreed => folder
                    .look(&path)
                    .ok()
                    .flatten()
                    .is_some_and(|it| it.content.as_ref() == agreed),
            };
            if let Some(reason) = refusal {
                notes.skip(&path, reason);
                baseline.settle(Side::Host, &path, this.host.stamp(&path));
            } else if is_as_agreed() {
                baseline.settle(Side::Host, &path, this.reliable_stamp(&path));
            } else {
                this.paths.insert(path);
            }
        }
        this
    }

    pub(super) fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Holds back whatever would destroy a change in the sandbox that has not been dealt with.
    /// Returns the paths at which the sandbox keeps its own version.
    pub(super) fn spare_work(
        &mut self,
        baseline: &Baseline,
        sandbox: &Listing,
    ) -> BTreeSet<String> {
        let work = baseline.touched(Side::Sandbox, sandbox);
        let present = work.iter().filter(|path| sandbox.get(path).is_some());
        let holding_work: HashSet<_> = present.flat_map(|path| parents(path)).collect();
        // Half of one repository and half of another is neither.
        let repository = |path| {
            self.guard.seal(path).filter(|(_, seal)| *seal == Seal::Git).map(|(part, _)| part)
        };
        let repositories: HashSet<_> = work.iter().filter_map(|path| repository(path)).collect();

        let (mut going, mut kept) = (BTreeSet::new(), BTreeSet::new());
        for path in &self.paths {
            let alike = self.host.is_folder(path) && sandbox.is_folder(path)
                || self.host.get(path).or(sandbox.get(path)).is_none();
            let at_stake = !alike && (work.contains(path) || holding_work.contains(path.as_str()));
            let obstacle =
                sandbox.obstacle(path).map(|(part, _)| part).filter(|it| !going.contains(*it));
            let repository = repository(path).filter(|part| repositories.contains(part));
            match repository.or(obstacle).or(at_stake.then_some(path)) {
                Some(part) => kept.insert(part.to_owned()),
                None => going.insert(path.clone()),
            };
        }
        self.paths = going;
        kept
    }

    /// What must be removed from the sandbox before the archive is unpacked.
    pub(super) fn in_the_way(&self, sandbox: &Listing) -> Vec<String> {
        let is_in_the_way = |path: &&String| {
            let differs = self.host.is_folder(path) != sandbox.is_folder(path);
            sandbox.get(path).is_some() && (differs || self.host.get(path).is_none())
        };
        self.paths.iter().filter(is_in_the_way).cloned().collect()
    }

    pub(super) fn pack(
        &self,
        folder: &Folder,
        out: impl Write,
        notes: &mut Changes,
    ) -> Result<Vec<Sent>> {
        let mut archive = tar::Builder::new(out);
        let mut sent = Vec::new();
        for (path, node) in self.paths.iter().filter_map(|path| Some((path, self.host.get(path)?)))
        {
            let mut header = Header::new_gnu();
            let seconds = (node.stamp.1 / 1_000_000_000).max(0);
            header.set_mtime(seconds as u64);
            header.set_size(0);
            let (content, marks) = match &node.kind {
                Kind::Folder => {
                    header.set_entry_type(EntryType::Directory);
                    header.set_mode(node.mode & 0o777 | 0o700);
                    header.set_mtime(self.listed_at.duration_since(UNIX_EPOCH)?.as_secs());
                    archive.append_data(&mut header, path, io::empty())?;
                    (Content::Folder, None)
                }
                Kind::Link(target) => {
                    header.set_entry_type(EntryType::Symlink);
                    header.set_mode(0o777);
                    append_symlink(&mut archive, header, path.as_ref(), target.as_ref())?;
                    (Content::Link(target.clone()), None)
                }
                _ => {
                    let (file, size) = match folder.read(path) {
                        Ok((file, metadata)) => (file, metadata.len()),
                        Err(error) => {
                            notes.skip(path, format!("not copied in: {error}"));
                            continue;
                        }
                    };
                    header.set_mode(node.mode & 0o777 | 0o400);
                    header.set_size(size);
                    let mut file = Hashing::new(file.take(size));
                    archive
                        .append_data(&mut header, path, &mut file)
                        .with_context(|| format!("cannot send {path}"))?;
                    ensure!(file.length == size, "{path} shrank while it was read");
                    (file.finish(node.mode), Some((size, seconds * 1_000_000_000)))
                }
            };
            sent.push(Sent { path: path.clone(), content, marks });
        }
        archive.into_inner()?.flush()?;
        Ok(sent)
    }

    /// Notes what has arrived, given the sandbox as it is afterwards.
    pub(super) fn record(&self, sent: Vec<Sent>, sandbox: &Listing, baseline: &mut Baseline) {
        for path in &self.paths {
            match self.host.stamp(path) {
                None => baseline.agree(path, None),
                // One that could not be read is not tried again until it changes.
                stamp => baseline.settle(Side::Host, path, stamp),
            }
        }
        for Sent { path, content, marks } in sent {
            // A program in the background may already have changed it.
            let untouched = sandbox.get(&path).filter(|node| match (&node.kind, &content) {
                (Kind::Link(found), Content::Link(target)) => found == target,
                (Kind::Folder, content) => *content == Content::Folder,
                _ => marks.is_none_or(|marks| marks == (node.stamp.0, node.stamp.1)),
            });
            baseline.agree(&path, Some(content));
            baseline.settle(Side::Host, &path, self.reliable_stamp(&path));
            if let Some(node) = untouched {
                baseline.settle(Side::Sandbox, &path, Some(node.stamp));
            }
        }
    }

    /// A file that was written just before it was listed could change again under the same stamp.
    fn reliable_stamp(&self, path: &str) -> Option<Stamp> {
        let stamp @ Stamp(.., changed) = self.host.stamp(path)?;
        // Some file systems keep whole seconds only, and FAT every other one.
        let tick = if changed % 1_000_000_000 == 0 { Duration::from_secs(2) } else { CLOCK_TICK };
        let changed = UNIX_EPOCH + Duration::from_nanos(changed.try_into().unwrap_or(0));
        Some(if changed + tick < self.listed_at { stamp } else { Stamp::UNKNOWN })
    }
}
