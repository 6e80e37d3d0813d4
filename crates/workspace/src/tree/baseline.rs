//! What the host and the sandbox last agreed on. This is a stored format (see `instance`).

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::listing::{Stamp, TreeListing};

const MAX_CHANGED: usize = 256;

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Baseline {
    paths: HashMap<String, Known>,
    /// Those with a change since [`take_changed`](Self::take_changed). `None` may be any.
    #[serde(skip)]
    changed: Option<BTreeSet<String>>,
}

/// `None` stands for an absent path throughout.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    content: Option<Content>,
    /// Each side's stamp when its version was last dealt with, which spares reading it again.
    host: Option<Stamp>,
    sandbox: Option<Stamp>,
}

/// Of the mode, only the executable bit counts as content, as in git.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Folder,
    File {
        sha256: String,
        executable: bool,
    },
    Link(String),
    /// After a conflict. It equals no real content, so the host's version is sent again.
    Disputed,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum TransferSide {
    Host,
    Sandbox,
}

impl Baseline {
    /// The paths of which something has changed since the last call, if they are few.
    pub(crate) fn take_changed(&mut self) -> Option<BTreeSet<String>> {
        self.changed.replace(BTreeSet::new())
    }

    pub(crate) fn content(&self, path: &str) -> Option<&Content> {
        self.paths.get(path)?.content.as_ref()
    }

    pub(crate) fn stamp(&self, side: TransferSide, path: &str) -> Option<Stamp> {
        self.paths.get(path)?.stamp(side)
    }

    /// Whether this time is known to be later than the one that the side last had.
    pub(crate) fn is_later(&self, side: TransferSide, path: &str, modified: i64) -> bool {
        self.stamp(side, path).is_some_and(|stamp| stamp != Stamp::UNKNOWN && stamp.1 < modified)
    }

    /// Invalidates the host's stamps, so that the next transfer reads each file again.
    pub(crate) fn mark_host_unread(&mut self) {
        self.changed = None;
        for known in self.paths.values_mut().filter(|it| it.content != Some(Content::Folder)) {
            known.host = known.host.map(|stamp| Stamp::unsure(stamp.1));
        }
    }

    /// The paths that may have changed on this side, parents first.
    pub(crate) fn touched(&self, side: TransferSide, now: &TreeListing) -> BTreeSet<String> {
        let stamp = |known: &Known| known.stamp(side);
        let mut touched = BTreeSet::new();
        let mut still_there = 0;
        for (path, node) in now.iter() {
            let before = self.paths.get(path).and_then(stamp);
            still_there += usize::from(before.is_some());
            if before != Some(node.stamp) {
                touched.insert(path.to_owned());
            }
        }
        let before = || self.paths.iter().filter(|(_, known)| stamp(known).is_some());
        if before().count() > still_there {
            touched
                .extend(before().map(|(path, _)| path).filter(|it| now.get(it).is_none()).cloned());
        }
        touched
    }

    /// Notes that this side's version needs no further attention.
    pub(crate) fn mark_seen(&mut self, side: TransferSide, path: &str, stamp: Option<Stamp>) {
        self.update(path, |known| match side {
            TransferSide::Host => known.host = stamp,
            TransferSide::Sandbox => known.sandbox = stamp,
        });
    }

    /// Notes that both sides now have this content. Until a side is settled, it is read again.
    pub(crate) fn agree(&mut self, path: &str, content: Option<Content>) {
        let stamp = content.as_ref().map(|_| Stamp::UNKNOWN);
        self.update(path, |known| *known = Known { content, host: stamp, sandbox: stamp });
    }

    /// For paths that are no longer the ones that were agreed on, and are not deleted either.
    pub(crate) fn forget(&mut self, is_covered: impl Fn(&str) -> bool) {
        self.changed = None;
        self.paths.retain(|path, _| !is_covered(path));
    }

    fn update(&mut self, path: &str, change: impl FnOnce(&mut Known)) {
        let known = self.paths.entry(path.to_owned()).or_default();
        let before = known.clone();
        change(known);
        if *known != before {
            self.changed.iter_mut().for_each(|it| it.extend([path.to_owned()]));
            self.changed.take_if(|it| it.len() > MAX_CHANGED);
        }
        if *known == Known::default() {
            self.paths.remove(path);
        }
    }
}

impl Known {
    fn stamp(&self, side: TransferSide) -> Option<Stamp> {
        match side {
            TransferSide::Host => self.host,
            TransferSide::Sandbox => self.sandbox,
        }
    }
}

impl Content {
    pub(crate) fn of_file(mut file: impl Read, mode: u32) -> io::Result<Self> {
        let mut hash = Sha256::new();
        io::copy(&mut file, &mut hash)?;
        Ok(Self::of_hash(hash, mode))
    }

    pub(crate) fn of_hash(hash: Sha256, mode: u32) -> Self {
        Self::File { sha256: format!("{:x}", hash.finalize()), executable: is_executable(mode) }
    }
}

pub(crate) fn is_executable(mode: u32) -> bool {
    mode & 0o100 != 0
}
