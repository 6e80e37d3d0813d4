//! Which listings each volume may hold files of: a stored format, kept in the state volume.
//!
//! Docker cannot replace a file atomically, so two take turns, and the later whole one counts.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use backend::volume_path;
use futures_util::StreamExt;
use model::plan::VolumeKind;
use model::{Owner, versioned};
use renewal::{Listing, Winner};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tarball::Archive;

use crate::instance::Instance;

const VERSION: u64 = 1;
pub(crate) const FILES: [&str; 2] = ["/state/ledger-0.json", "/state/ledger-1.json"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    version: u64,
    /// Counts the writes, and so picks the file.
    serial: u32,
    /// By the volume's name less the instance's.
    volumes: BTreeMap<String, VolumeOrigin>,
    #[serde(skip)]
    has_changed: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct VolumeOrigin {
    /// Absent while a merge is under way, and if it is not known.
    pub(super) settled: Option<Settled>,
    pub(super) listings: Vec<Listing>,
    /// Whether `listings` may lack one, as for a volume that is older than the ledger.
    pub(super) is_guess: bool,
    /// Whether the instance has had a workspace.
    pub(super) holds_workspace: bool,
}

/// The last merge that finished.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Settled {
    pub(super) version: String,
    pub(super) winner: Winner,
}

impl Ledger {
    pub(crate) async fn read(instance: &Instance) -> Result<Self> {
        Self::latest(instance.read_states(FILES).await?)
    }

    pub(super) fn get(&self, part: &str) -> Option<&VolumeOrigin> {
        self.volumes.get(part)
    }

    pub(super) fn set(&mut self, part: &str, origin: Option<VolumeOrigin>) {
        self.has_changed |= self.get(part) != origin.as_ref();
        match origin {
            Some(origin) => self.volumes.insert(part.to_owned(), origin),
            None => self.volumes.remove(part),
        };
    }

    /// Writes it if it has changed. The state volume must exist, and may be new.
    pub(super) async fn store(&mut self, instance: &Instance) -> Result<()> {
        if !self.has_changed {
            return Ok(());
        }
        (self.version, self.serial) = (VERSION, self.serial.checked_add(1).context(WORN_OUT)?);
        let volume = VolumeKind::State.of(&instance.name);
        let file = Path::new(FILES[self.serial as usize % 2]).file_name().unwrap_or_default();
        let mut archive = Archive::new()?;
        // A volume takes its owner from the image only while it is empty.
        archive.folder(volume_path(&volume), Owner::PADDOCK, 0o700)?;
        let json = serde_json::to_vec(self)?;
        archive.file(Path::new(&volume_path(&volume)).join(file), Owner::PADDOCK, 0o600, &json)?;
        let stored = instance
            .backend
            .write_volumes(&instance.name, &[volume], archive.into_stream()?.boxed())
            .await;
        stored.context("cannot store the list of the image's files")?;
        self.has_changed = false;
        Ok(())
    }

    fn latest(files: [Option<Vec<u8>>; 2]) -> Result<Self> {
        let whole = files.iter().flatten();
        let whole = whole.filter(|json| serde_json::from_slice::<IgnoredAny>(json).is_ok());
        let ledgers = whole.map(|json| versioned::parse::<Self>("the ledger", VERSION, json));
        let ledgers = ledgers.collect::<Result<Vec<_>>>()?;
        Ok(ledgers.into_iter().max_by_key(|ledger| ledger.serial).unwrap_or_default())
    }
}

const WORN_OUT: &str = "the ledger is damaged";

impl VolumeOrigin {
    /// Of a volume that began with nothing.
    pub(super) fn empty() -> Self {
        Self { listings: vec![Listing::new()], ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It must never be edited to make this pass.
    const VERSION_1: &str = include_str!("../../../tests/formats/ledger-v1.json");

    #[test]
    fn version_1_opens_whole_and_outranks_an_older_or_a_torn_file() {
        let stored: serde_json::Value = VERSION_1.parse().unwrap();
        let later = VERSION_1.replace(r#""serial": 3"#, r#""serial": 4"#);
        for other in [r#"{"version": 1, "serial": 2, "volumes": {}}"#, &later[..later.len() / 2]] {
            let ledger = Ledger::latest([other, VERSION_1].map(|it| Some(it.into()))).unwrap();
            assert_eq!(serde_json::to_value(ledger).unwrap(), stored);
        }
    }

    #[test]
    fn a_later_version_is_refused() {
        let error = Ledger::latest([None, Some(r#"{"version": 2}"#.into())]).unwrap_err();
        assert!(error.to_string().contains("version 2"));
    }
}
