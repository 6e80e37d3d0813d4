//! Streams an instance's volumes from the engine into an archive.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use model::plan::VolumeKind;
use report::{Step, events};
use tar::EntryType;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::engine::{Holder, labels};
use crate::instance::{Instance, kind_of, self};
use super::archive::{Entry, Manifest, Writer, self};
use super::{BUFFER, logs, travels};

/// The private key of the instance's certificate authority. Each start makes a new one.
const AUTHORITY_KEY: &str = "authority.key";

pub(super) async fn write(
    instance: &Instance,
    output: impl Write + Send + 'static,
    progress: Step,
) -> Result<()> {
    let Instance { engine, name, .. } = instance;
    let prefix = name.resource("");
    let volumes = instance.volumes.iter().filter(|volume| kind_of(volume).is_some_and(travels));
    let names: Vec<_> = volumes.clone().map(|volume| volume.name.clone()).collect();
    let manifest = volumes.map(|volume| {
        let kept = [labels::KIND, labels::OWNER, labels::IN_LEDGER];
        let kept = kept.map(|key| volume.labels.get_key_value(key));
        let kept = kept.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
        (volume.name[prefix.len()..].to_owned(), BTreeMap::from_iter(kept))
    });
    let manifest = Manifest::new(manifest.collect());

    Holder::with(engine, name, &names, async |holder: Holder| {
        // Unlike `docker pause`, this ends with our connection and leaves the deadline in force.
        let pauses = instance.apps().filter(|app| app.running).map(async |app| {
            let session = instance::open_session(engine, &app.id).await?;
            anyhow::Ok((session.pause().await?, session))
        });
        let _paused = try_join_all(pauses).await.context("cannot pause it")?;

        let tar = engine.download(&holder.container, Holder::ROOT);
        let tar = tar.inspect_ok(move |chunk| progress.advance(chunk.len() as u64));
        let tar = BufReader::with_capacity(BUFFER, SyncIoBridge::new(StreamReader::new(tar)));
        let copy = move || {
            let mut writer = Writer::new(BufWriter::with_capacity(BUFFER, output), &manifest)?;
            archive::for_each_entry(tar, |mut entry, content| {
                let volume = entry.volume.strip_prefix(&prefix).context("an unknown volume")?;
                entry.volume = volume.to_owned();
                if is_exported(&entry) { writer.add(&entry, content) } else { Ok(()) }
            })?;
            writer.finish()
        };
        tokio::task::spawn_blocking(copy).await?
    })
    .await
}

fn is_exported(entry: &Entry) -> bool {
    // Any process may make the device that stands for a deleted file in an overlay.
    if matches!(entry.kind, EntryType::Char | EntryType::Block) {
        events::warn(format!("{} is a device, and is left out", entry.path.display()));
        return false;
    }
    // An app may have printed a value that the settings leave out.
    let stays = entry.path == Path::new(AUTHORITY_KEY)
        || entry.path.to_string_lossy().starts_with(logs::PREFIX);
    entry.volume != VolumeKind::State.as_str() || !stays
}
