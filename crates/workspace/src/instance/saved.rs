//! What is stored of a workspace between two commands. This is a stored format.

use std::path::PathBuf;

use anyhow::Result;
use model::versioned;
use serde::{Deserialize, Serialize};

use super::mount_table::MountTable;
use crate::exchange::ExchangeMemory;
use crate::guard::ProtectedPaths;
use crate::tree::baseline::Baseline;

/// Version 1 lacks the fields of [`BaselineContext`] that have a default, and differs in nothing else.
pub(super) const VERSION: u64 = 2;

/// The conditions under which a baseline was made. Where they change, parts of it no longer hold.
#[derive(Serialize, Deserialize)]
pub(super) struct BaselineContext {
    #[serde(rename = "ground")]
    pub(super) mount_table: MountTable,
    /// The secrets' placeholders or names, and `include`, when the host's files were last sent.
    #[serde(default)]
    pub(super) screening: Option<Vec<String>>,
    /// The time of the last record in the undo store that has been taken into account.
    #[serde(default)]
    pub(super) undone_until: i64,
    /// Whether some file has gone in without its logins.
    #[serde(default)]
    pub(super) has_masked: bool,
    #[serde(default)]
    pub(super) exchange: ExchangeMemory,
}

#[derive(Serialize, Deserialize)]
pub struct SavedWorkspace {
    pub(super) version: u64,
    pub(super) folder: PathBuf,
    pub(super) reserved: ProtectedPaths,
    #[serde(flatten)]
    pub(super) context: BaselineContext,
    pub(super) baseline: Baseline,
}

impl SavedWorkspace {
    pub(super) fn parse(text: &[u8]) -> Result<Self> {
        versioned::parse("the workspace's baseline", VERSION, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_is_read_whole_and_a_later_one_is_refused() {
        let text = include_bytes!("../../../manage/tests/formats/workspace-v1.json");
        let mut written = serde_json::to_value(SavedWorkspace::parse(text).unwrap()).unwrap();
        let fields = written.as_object_mut().unwrap();
        fields.retain(|name, _| {
            !["screening", "undone_until", "has_masked", "exchange"].contains(&name.as_str())
        });
        assert_eq!(written, serde_json::from_slice::<serde_json::Value>(text).unwrap());
        let error = SavedWorkspace::parse(br#"{"version": 3}"#).err().unwrap();
        assert_eq!(
            error.to_string(),
            "the workspace's baseline has version 3, and this manage reads 2"
        );
    }
}
