//! What one side holds now, without the contents.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use session_protocol::{Entry, EntryKind};

/// Bounds the walks that enter ignored folders, which may be huge.
pub(crate) const MAX_IGNORED_ENTRIES: usize = 200_000;

/// Paths are relative and `/`-separated, and every parent is listed as a folder.
#[derive(Default)]
pub(crate) struct TreeListing(HashMap<String, Node>);

pub(crate) struct Node {
    pub(crate) kind: NodeKind,
    pub(crate) mode: u32,
    pub(crate) stamp: Stamp,
}

#[derive(PartialEq)]
pub(crate) enum NodeKind {
    File,
    Folder,
    Link(String),
    /// Cannot be copied, for this reason. Nothing is known about what it may hold.
    Unusable(Defect),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Defect {
    #[error("not a file, folder or link")]
    Special,
    #[error("cannot be read")]
    Unreadable,
    #[error("the name is not UTF-8")]
    NotText,
    #[error("the path is longer than 2048 bytes")]
    TooLong,
}

/// Size, modification time and change time. It differs after any write to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp(pub(crate) u64, pub(crate) i64, pub(crate) i64);

const SPECIAL: NodeKind = NodeKind::Unusable(Defect::Special);
const UNREADABLE: NodeKind = NodeKind::Unusable(Defect::Unreadable);
const NOT_TEXT: NodeKind = NodeKind::Unusable(Defect::NotText);

impl Stamp {
    /// Matches no file, so the content decides next time.
    pub(crate) const UNKNOWN: Self = Self::unsure(0);
    /// A folder's times follow its entries, which have stamps of their own.
    const FOLDER: Self = Self(0, 0, 0);

    /// Like [`UNKNOWN`](Self::UNKNOWN), but the modification time is known.
    pub(crate) const fn unsure(modified: i64) -> Self {
        Self(u64::MAX, modified, 0)
    }

    pub(crate) fn of(metadata: &fs::Metadata) -> Self {
        if metadata.is_dir() {
            return Self::FOLDER;
        }
        let nanoseconds =
            |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        let modified = nanoseconds(metadata.mtime(), metadata.mtime_nsec());
        Self(metadata.len(), modified, nanoseconds(metadata.ctime(), metadata.ctime_nsec()))
    }
}

impl TreeListing {
    /// Validates every path. No path that a sandbox names reaches the host any other way.
    pub(crate) fn of_sandbox(entries: Vec<Entry>) -> Result<Self> {
        let mut nodes: HashMap<String, Node> = HashMap::with_capacity(entries.len());
        for entry in entries {
            let path = &entry.path;
            let plain = |name| !matches!(name, "" | "." | "..") && !name.contains('\0');
            ensure!(
                path.split('/').all(plain),
                "the sandbox listed the impossible path {path:.200?}"
            );
            if let Some(parent) = parents(path).next_back() {
                match nodes.get(parent).map(|node| &node.kind) {
                    Some(NodeKind::Folder) => {}
                    _ => continue,
                }
            }
            if entry.kind == EntryKind::File && is_pending_file(last_name(path)) {
                continue;
            }
            let node = Node::of_entry(&entry);
            // Only names that are not UTF-8 may coincide, and those are unusable.
            nodes.entry(entry.path).or_insert(node);
        }
        Ok(Self(nodes))
    }

    pub(crate) fn insert(&mut self, path: String, node: Node) {
        self.0.insert(path, node);
    }

    pub(crate) fn remove(&mut self, path: &str) {
        self.0.remove(path);
    }

    pub(crate) fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path)
    }

    pub(crate) fn stamp(&self, path: &str) -> Option<Stamp> {
        self.get(path).map(|node| node.stamp)
    }

    pub(crate) fn is_folder(&self, path: &str) -> bool {
        self.get(path).is_some_and(|node| node.kind == NodeKind::Folder)
    }

    pub(crate) fn is_link(&self, path: &str) -> bool {
        self.get(path).is_some_and(|node| matches!(node.kind, NodeKind::Link(_)))
    }

    pub(crate) fn is_file(&self, path: &str) -> bool {
        self.get(path).is_some_and(|node| node.kind == NodeKind::File)
    }

    /// The parent of `path` that is here as something other than a folder.
    pub(crate) fn obstacle<'a>(&self, path: &'a str) -> Option<(&'a str, &Node)> {
        parents(path)
            .find_map(|it| Some((it, self.get(it).filter(|node| node.kind != NodeKind::Folder)?)))
    }

    /// The folder that could not be entered, so that `path` is unknown and not deleted.
    pub(crate) fn hiding<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (folder, node) = self.obstacle(path)?;
        matches!(node.kind, NodeKind::Unusable(_)).then_some(folder)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_str(), node))
    }
}

/// `a` and `a/b` for `a/b/c`.
pub(crate) fn parents(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

pub(crate) fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `path` is `folder` or lies below it. The root is the empty path.
pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|it| it.is_empty() || it.starts_with('/'))
}

pub(crate) fn is_in_git(path: &str) -> bool {
    path.split('/').any(|name| name == ".git")
}

/// A changed git index is not work to keep: `git status` rewrites it, and staging also writes
/// objects, which do count.
pub(crate) fn is_index(path: &str) -> bool {
    is_in_git(path) && path.ends_with("/index")
}

/// The name of a file that a transfer is still writing, or was when it was killed.
pub(crate) fn is_pending_file(name: &str) -> bool {
    let digits = name.strip_prefix(".paddock-").unwrap_or_default();
    digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl Node {
    pub(crate) const FOLDER: Self =
        Self { kind: NodeKind::Folder, mode: 0o755, stamp: Stamp::FOLDER };
    pub(crate) const UNREADABLE: Self = Self { kind: UNREADABLE, mode: 0, stamp: Stamp(0, 0, 1) };

    /// For a version that was not listed from a folder, such as one from the undo store.
    pub(crate) fn new(kind: NodeKind, mode: u32, size: u64, modified: i64) -> Self {
        Self { kind, mode, stamp: Stamp(size, modified, modified) }
    }

    fn of_entry(entry: &Entry) -> Self {
        let garbled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        let kind = match (entry.kind, &entry.link) {
            _ if garbled(&entry.path) => NOT_TEXT,
            _ if entry.path.len() > 2048 => NodeKind::Unusable(Defect::TooLong),
            (EntryKind::File, _) if entry.mode & 0o400 != 0 => NodeKind::File,
            (EntryKind::Directory, _) if entry.mode & 0o500 == 0o500 => NodeKind::Folder,
            (EntryKind::File | EntryKind::Directory, _) => UNREADABLE,
            (EntryKind::Link, Some(target)) if garbled(target) => NOT_TEXT,
            (EntryKind::Link, Some(target)) => NodeKind::Link(target.clone()),
            _ => SPECIAL,
        };
        let stamp = Stamp(entry.size, entry.modified_ns, entry.changed_ns);
        let stamp = if kind == NodeKind::Folder { Stamp::FOLDER } else { stamp };
        Self { kind, mode: entry.mode, stamp }
    }

    pub(crate) fn of_file(path: &Path, metadata: &fs::Metadata) -> io::Result<Self> {
        let kind = if path.file_name().is_some_and(|name| name.to_str().is_none()) {
            NOT_TEXT
        } else if metadata.is_file() {
            NodeKind::File
        } else if metadata.is_dir() {
            NodeKind::Folder
        } else if metadata.is_symlink() {
            fs::read_link(path)?.into_os_string().into_string().map_or(NOT_TEXT, NodeKind::Link)
        } else {
            SPECIAL
        };
        Ok(Self { kind, mode: metadata.mode() & 0o7777, stamp: Stamp::of(metadata) })
    }
}
