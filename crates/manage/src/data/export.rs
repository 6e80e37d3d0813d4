//! Streams an instance's volumes into an archive.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use backend::Lent;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use model::plan::VolumeKind;
use report::{Step, events};
use tar::EntryType;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::archive::{self, ArchiveWriter, Manifest, VolumeEntry};
use super::{BUFFER, travels};
use crate::instance::{Instance, SAVED_LOG_PREFIX};

/// The private key of the instance's certificate authority. Each start makes a new one.
const AUTHORITY_KEY: &str = "authority.key";

pub(super) async fn write(
    instance: &Instance,
    output: impl Write + Send + 'static,
    step: Step,
) -> Result<()> {
    let (backend, name) = (&instance.backend, &instance.name);
    let prefix = name.resource("");
    let volumes = instance.volumes.iter().filter(|volume| volume.kind.is_some_and(travels));
    let names: Vec<_> = volumes.clone().map(|volume| volume.name.clone()).collect();
    let manifest = volumes.map(|volume| {
        let marks = [
            (archive::KIND, volume.kind.map(|kind| kind.as_str().to_owned())),
            (archive::OWNER, volume.owner.map(|owner| owner.to_string())),
            (archive::IN_LEDGER, volume.in_ledger.then(|| true.to_string())),
        ];
        let kept = marks.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        (volume.name[prefix.len()..].to_owned(), BTreeMap::from_iter(kept))
    });
    let manifest = Manifest::new(manifest.collect());

    let Lent { value: tar, give_back } = backend.read_volumes(name, &names).await?;
    let written = async {
        // The pause ends with our connection and leaves the deadline in force.
        let pauses = instance.apps().filter(|app| app.running).map(async |app| {
            let session = backend.open_session(name, &app.service).await?;
            anyhow::Ok((session.pause().await?, session))
        });
        let _paused = try_join_all(pauses).await.context("cannot pause it")?;

        let tar = tar.inspect_ok(move |chunk| step.advance(chunk.len() as u64));
        let tar = BufReader::with_capacity(BUFFER, SyncIoBridge::new(StreamReader::new(tar)));
        let copy = move || {
            let mut writer =
                ArchiveWriter::new(BufWriter::with_capacity(BUFFER, output), &manifest)?;
            archive::for_each_entry(tar, |mut entry, content| {
                let volume = entry.volume.strip_prefix(&prefix).context("an unknown volume")?;
                entry.volume = volume.to_owned();
                if is_exported(&entry) { writer.add(&entry, content) } else { Ok(()) }
            })?;
            writer.finish()
        };
        tokio::task::spawn_blocking(copy).await?
    };
    written.await.and(give_back.await)
}

fn is_exported(entry: &VolumeEntry) -> bool {
    // Any process may make the device that stands for a deleted file in an overlay.
    if matches!(entry.kind, EntryType::Char | EntryType::Block) {
        events::warn(format!("{} is a device, and is left out", entry.path.display()));
        return false;
    }
    // An app may have printed a value that the settings leave out.
    let stays = entry.path == Path::new(AUTHORITY_KEY)
        || entry.path.to_string_lossy().starts_with(SAVED_LOG_PREFIX);
    entry.volume != VolumeKind::State.as_str() || !stays
}
