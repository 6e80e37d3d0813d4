//! The archive that `export` writes: a tar file with a manifest, the volumes, and a checksum.
//!
//! This is a stored format, described in docs/data.md. Both directions are blocking and streamed.

mod entries;
mod limits;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarball::BLOCK;

pub(super) use self::entries::{EntrySink, VolumeEntry, for_each_entry};
pub(super) use self::limits::ArchiveLimits;
pub(super) use self::reader::{ArchiveReader, is_archive};
pub(super) use self::writer::ArchiveWriter;

const VERSION: u64 = 1;
const MANIFEST: &str = "paddock-export.json";
/// The last entry: the SHA-256 of every byte before its content, in hexadecimal, and a newline.
const CHECKSUM: &str = "paddock-export.sha256";
const CHECKSUM_BYTES: u64 = 65;
/// What the manifest says of each volume.
pub(super) const KIND: &str = "paddock.kind";
pub(super) const OWNER: &str = "paddock.owner";
pub(super) const IN_LEDGER: &str = "paddock.in-ledger";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u64,
    /// Each volume's labels, by its name without the instance's.
    pub(super) volumes: BTreeMap<String, BTreeMap<String, String>>,
}

impl Manifest {
    pub(super) fn new(volumes: BTreeMap<String, BTreeMap<String, String>>) -> Self {
        Self { version: VERSION, volumes }
    }
}
