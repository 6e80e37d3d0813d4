//! What one side holds now, without the contents.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use session_protocol::{Entry, EntryKind};

use super::guard;

/// Paths are relative and `/`-separated, and every parent is listed as a folder.
#[derive(Default)]
pub(super) struct Listing(HashMap<String, Node>);

pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) mode: u32,
    pub(super) stamp: Stamp,
}

#[derive(PartialEq)]
pub(super) enum Kind {
    File,
    Folder,
    Link(String),
    /// Cannot be copied, for this reason. Nothing is known about what it may hold.
    Unusable(&'static str),
}

/// Size, modification time and change time. It differs after any write to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp(pub(super) u64, pub(super) i64, pub(super) i64);

pub(super) const SPECIAL: Kind = Kind::Unusable("not a file, folder or link");
const UNREADABLE: Kind = Kind::Unusable("cannot be read");
const NOT_TEXT: Kind = Kind::Unusable("the name is not UTF-8");

impl Stamp {
    /// Matches no file, so the content decides next time.
    pub(super) const UNKNOWN: Self = Self(u64::MAX, 0, 0);
    /// A folder's times follow its entries, which have stamps of their own.
    const FOLDER: Self = Self(0, 0, 0);

    pub(super) fn of(metadata: &fs::Metadata) -> Self {
        if metadata.is_dir() {
            return Self::FOLDER;
        }
        let nanoseconds =
            |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        let modified = nanoseconds(metadata.mtime(), metadata.mtime_nsec());
        Self(metadata.len(), modified, nanoseconds(metadata.ctime(), metadata.ctime_nsec()))
    }
}

impl Listing {
    /// Takes a sandbox's word for nothing: this is the one gate for the paths that it names.
    pub(super) fn of_sandbox(entries: Vec<Entry>) -> Result<Self> {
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
                    Some(Kind::Folder) => {}
                    _ => continue,
                }
            }
            let node = Node::of_entry(&entry);
            // Only names that are not UTF-8 may coincide, and those are unusable.
            nodes.entry(entry.path).or_insert(node);
        }
        Ok(Self(nodes))
    }

    pub(super) fn of_host(root: &Path) -> Result<Self> {
        let mut listing = Self::default();
        let mut pending = Vec::new();
        listing
            .add_folder(root, "", &mut pending)
            .with_context(|| format!("cannot read the workspace {}", root.display()))?;
        while let Some(folder) = pending.pop() {
            if listing.add_folder(&root.join(&folder), &format!("{folder}/"), &mut pending).is_err()
            {
                listing.0.insert(folder, Node { kind: UNREADABLE, mode: 0, stamp: Stamp(0, 0, 1) });
            }
        }
        Ok(listing)
    }

    pub(super) fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path)
    }

    pub(super) fn stamp(&self, path: &str) -> Option<Stamp> {
        self.get(path).map(|node| node.stamp)
    }

    pub(super) fn is_folder(&self, path: &str) -> bool {
        self.get(path).is_some_and(|node| node.kind == Kind::Folder)
    }

    /// The parent of `path` that is here as something other than a folder.
    pub(super) fn obstacle<'a>(&self, path: &'a str) -> Option<(&'a str, &Node)> {
        parents(path)
            .find_map(|it| Some((it, self.get(it).filter(|node| node.kind != Kind::Folder)?)))
    }

    /// The folder that could not be entered, so that `path` is unknown and not deleted.
    pub(super) fn hiding<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (folder, node) = self.obstacle(path)?;
        matches!(node.kind, Kind::Unusable(_)).then_some(folder)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_str(), node))
    }

    /// Adds all of a folder's entries, or none.
    fn add_folder(
        &mut self,
        folder: &Path,
        prefix: &str,
        pending: &mut Vec<String>,
    ) -> io::Result<()> {
        let mut found = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            match Node::of_file(&entry, name.to_str().is_some()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                node => found.push(([prefix, &name.to_string_lossy()].concat(), node?)),
            }
        }
        for (path, node) in found {
            if node.kind == Kind::Folder && !guard::is_env(&path[prefix.len()..]) {
                pending.push(path.clone());
            }
            self.0.insert(path, node);
        }
        Ok(())
    }
}

/// `a` and `a/b` for `a/b/c`.
pub(super) fn parents(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

impl Node {
    fn of_entry(entry: &Entry) -> Self {
        let garbled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        let kind = match (entry.kind, &entry.link) {
            _ if garbled(&entry.path) => NOT_TEXT,
            _ if entry.path.len() > 2048 => Kind::Unusable("the path is longer than 2048 bytes"),
            (EntryKind::File, _) if entry.mode & 0o400 != 0 => Kind::File,
            (EntryKind::Directory, _) if entry.mode & 0o500 == 0o500 => Kind::Folder,
            (EntryKind::File | EntryKind::Directory, _) => UNREADABLE,
            (EntryKind::Link, Some(target)) if garbled(target) => NOT_TEXT,
            (EntryKind::Link, Some(target)) => Kind::Link(target.clone()),
            _ => SPECIAL,
        };
        let stamp = Stamp(entry.size, entry.modified_ns, entry.changed_ns);
        let stamp = if kind == Kind::Folder { Stamp::FOLDER } else { stamp };
        Self { kind, mode: entry.mode, stamp }
    }

    fn of_file(entry: &DirEntry, name_is_text: bool) -> io::Result<Self> {
        let metadata = entry.metadata()?;
        let kind = if !name_is_text {
            NOT_TEXT
        } else if metadata.is_file() {
            Kind::File
        } else if metadata.is_dir() {
            Kind::Folder
        } else if metadata.is_symlink() {
            fs::read_link(entry.path())?.into_os_string().into_string().map_or(NOT_TEXT, Kind::Link)
        } else {
            SPECIAL
        };
        Ok(Self { kind, mode: metadata.mode() & 0o7777, stamp: Stamp::of(&metadata) })
    }
}
