//! What a record of the undo store says.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use model::versioned;
use serde::{Deserialize, Serialize};

use crate::git::refs::RefMove;
use crate::tree::baseline::Content;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct UndoRecord {
    version: u64,
    pub folder: PathBuf,
    /// The sandbox's name, or what else the files came from.
    pub source: String,
    #[serde(rename = "occasion")]
    pub kind: RecordKind,
    pub entries: BTreeMap<String, UndoEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) moved_refs: Vec<MovedRef>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MovedRef {
    /// Its folder in the workspace.
    pub(crate) repository: String,
    #[serde(flatten)]
    pub(crate) step: RefMove,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKind {
    /// It has what the host had before a transfer.
    Transfer,
    /// It has what the host had before an undo.
    Undo,
    /// It has the versions that did not reach the host.
    Unapplied,
}

/// `None` stands for an absent path.
#[derive(Clone, Serialize, Deserialize)]
pub struct UndoEntry {
    pub saved: Option<Version>,
    /// What the host had in its place afterwards, and so what the saved version may replace.
    pub instead: Option<Content>,
    /// Such as a `.env`, which no command takes out of the store.
    pub is_barred: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    pub content: Content,
    pub mode: u32,
    pub modified_ns: i64,
}

impl UndoRecord {
    pub fn new(folder: &Path, source: &str, kind: RecordKind) -> Self {
        let (folder, source) = (folder.to_owned(), source.to_owned());
        Self {
            version: VERSION,
            folder,
            source,
            kind,
            entries: BTreeMap::new(),
            moved_refs: Vec::new(),
        }
    }

    pub(super) fn parse(what: &str, json: &[u8]) -> Result<Self> {
        versioned::parse(what, VERSION, json)
    }
}

impl UndoEntry {
    pub fn content(&self) -> Option<&Content> {
        self.saved.as_ref().map(|version| &version.content)
    }

    /// Whether either version is a file or a link.
    pub(crate) fn has_file_or_link(&self) -> bool {
        self.content().into_iter().chain(&self.instead).any(|it| *it != Content::Folder)
    }
}
