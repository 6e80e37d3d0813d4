//! Lists a tree for a client of the supervisor, which may have an earlier listing of it.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use session_protocol::{At, Entry, EntryKind, Failure, Listed, TreeQuery, describe};

use crate::Watch;

/// Further folders are sent in full each time.
const MAX_REMEMBERED: usize = 200_000;

/// Serves [`TreeQuery`]. It remembers one listing, so clients that take turns each get all of theirs.
pub struct Lister {
    watch: Watch,
    last_version: u64,
    /// `None` from the start of a walk until it has succeeded.
    known: Option<Known>,
    /// Its keys are secret, so no app can make two folders look alike.
    hasher: RandomState,
}

struct Known {
    root: PathBuf,
    version: u64,
    /// One for the entries of each folder that has any.
    digests: HashSet<u64>,
}

impl Lister {
    pub fn new(watch: Watch) -> Self {
        Self { watch, last_version: 0, known: None, hasher: RandomState::new() }
    }

    /// The reply, if it takes no more than a few system calls, whatever the app has done.
    pub fn reply_at_once(&mut self, root: &Path, query: TreeQuery) -> Option<u64> {
        self.version_to_trust(root, query).filter(|_| self.watch.is_quiet_at_a_glance(0))
    }

    pub fn list(
        &mut self,
        root: &Path,
        query: TreeQuery,
        mut emit: impl FnMut(Listed) -> Result<(), Failure>,
    ) -> Result<u64, Failure> {
        if let Some(version) = self.version_to_trust(root, query).filter(|_| self.watch.is_quiet())
        {
            return Ok(version);
        }
        let known = self.known.take().filter(|it| it.is_held_by(root, query));
        let (mut version, mut earlier) =
            known.map(|it| (Some(it.version), it.digests)).unwrap_or_default();
        let mut digests = HashSet::new();
        walk(root, &mut self.watch, |folder, entries| {
            let digest = self.hasher.hash_one(entries);
            if entries.is_empty() {
                return Ok(());
            }
            if digests.len() < MAX_REMEMBERED {
                digests.insert(digest);
            }
            if earlier.remove(&digest) {
                return emit(Listed::Unchanged(folder.to_owned()));
            }
            version = None;
            entries.iter().try_for_each(|entry| emit(Listed::Entry(entry.clone())))
        })?;
        self.last_version += 1;
        let version = version.filter(|_| earlier.is_empty()).unwrap_or(self.last_version);
        self.known = Some(Known { root: root.to_owned(), version, digests });
        Ok(version)
    }

    fn version_to_trust(&self, root: &Path, query: TreeQuery) -> Option<u64> {
        let known =
            self.known.as_ref().filter(|it| query.trusts_watch && it.is_held_by(root, query));
        known.map(|it| it.version)
    }
}

impl Known {
    fn is_held_by(&self, root: &Path, query: TreeQuery) -> bool {
        self.root == root && query.known == Some(self.version)
    }
}

/// Gives `visit` each folder with its entries, parents first.
///
/// A client would take a silent gap for deletions. So a folder that cannot be read is an error,
/// unless its own entry shows by its mode that it is closed.
pub fn walk(
    root: &Path,
    watch: &mut Watch,
    mut visit: impl FnMut(&str, &[Entry]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    watch.begin_scan(root);
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        let path = root.join(&folder);
        let entries = match children(&path, folder.as_ref(), watch) {
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_empty() => continue,
            entries => entries.at(path)?,
        };
        visit(&folder, &entries)?;
        let is_open = |it: &Entry| it.kind == EntryKind::Directory && it.mode & 0o500 == 0o500;
        // A name that is not UTF-8 can stand for another folder, which must not be entered twice.
        folders.extend(BTreeSet::from_iter(entries.into_iter().filter(is_open).map(|it| it.path)));
    }
    watch.end_scan();
    Ok(())
}

/// Their paths start with `prefix`.
pub fn children(folder: &Path, prefix: &Path, watch: &mut Watch) -> io::Result<Vec<Entry>> {
    watch.folder(folder);
    let mut entries = Vec::new();
    for child in fs::read_dir(folder)? {
        let child = child?;
        let (path, found) = match child.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            found => (child.path(), found?),
        };
        watch.entry(&path, &found);
        entries.push(describe(&path, &prefix.join(child.file_name()), &found));
    }
    Ok(entries)
}
