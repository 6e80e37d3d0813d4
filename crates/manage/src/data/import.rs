//! Streams an archive into new volumes.
//!
//! A marker volume is made first and removed last. While it exists the name is no instance, and
//! `Instance::lock` discards whatever carries it. So a kill at any moment leaves all or nothing.

use std::io::{BufReader, BufWriter, Read};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use host::pipe;
use model::Owner;
use model::plan::VolumeKind;
use model::spec::InstanceName;
use report::Step;
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::engine::Holder;
use crate::engine::labels::{Labels, self};
use crate::instance::{Instance, create_volume};
use super::adopt::{Adopted, Adoption};
use super::archive::{Limits, Manifest, Reader, Sink};
use super::{BUFFER, renew, travels};

/// `target` is locked and does not exist. Returns the settings that were left out.
pub(super) async fn read(
    target: &Instance,
    input: impl Read + Send + 'static,
    adoption: Adoption,
    limits: Limits,
    progress: Option<Step>,
) -> Result<Vec<&'static str>> {
    let reader = spawn_blocking(|| Reader::new(BufReader::with_capacity(BUFFER, input))).await??;
    let volumes = planned(&target.name, &reader.manifest)?;
    let marker = VolumeKind::Importing.of(&target.name);
    let marker_labels = labels::of(&target.name, &[(labels::KIND, VolumeKind::Importing.as_str())]);
    create_volume(&target.engine, &target.name, &marker, marker_labels).await?;

    let filled = async {
        for (name, labels) in &volumes {
            create_volume(&target.engine, &target.name, name, labels.clone()).await?;
        }
        let names: Vec<_> = volumes.into_iter().map(|(name, _)| name).collect();
        let fill = async |holder| fill(target, &holder, reader, adoption, limits, progress).await;
        let Adopted { withheld, launch } =
            Holder::with(&target.engine, &target.name, &names, fill).await?;
        // An archive that is older than the ledger may name an image that this engine still has.
        if let Some(launch) = launch {
            renew::complete_from(&target.refresh().await?, &launch).await?;
        }
        anyhow::Ok(withheld)
    };
    match filled.await {
        Ok(withheld) => target.remove_volumes(&[marker]).await.map(|()| withheld),
        Err(error) => {
            // If this fails too, the marker stays, and a later command does it.
            let _left_marked = async { target.refresh().await?.remove().await }.await;
            Err(error)
        }
    }
}

/// Each volume's new name and labels. Of the archive's labels, only those below are taken.
fn planned(instance: &InstanceName, manifest: &Manifest) -> Result<Vec<(String, Labels)>> {
    let state = VolumeKind::State;
    ensure!(manifest.volumes.contains_key(state.as_str()), "it holds no instance's settings");
    let volumes = manifest.volumes.iter().map(|(short, stated)| {
        let name = instance.resource(short);
        let kind = stated.get(labels::KIND).map_or("", String::as_str);
        let fits = |kind: &VolumeKind| match kind {
            VolumeKind::State => name == kind.of(instance),
            _ => travels(*kind) && name.starts_with(&kind.one_of(instance, "")),
        };
        let kind = serde_json::from_value(kind.into()).ok().filter(fits);
        let kind = kind.with_context(|| format!("{short} is not a volume that can be imported"))?;
        let mut labels = labels::of(instance, &[(labels::KIND, kind.as_str())]);
        if let Some(owner) = stated.get(labels::OWNER) {
            labels.insert(labels::OWNER.to_owned(), owner.parse::<Owner>()?.to_string());
        }
        if stated.contains_key(labels::IN_LEDGER) {
            labels.insert(labels::IN_LEDGER.to_owned(), true.to_string());
        }
        Ok((name, labels))
    });
    volumes.collect()
}

async fn fill(
    target: &Instance,
    holder: &Holder,
    reader: Reader<impl Read + Send + 'static>,
    mut adoption: Adoption,
    limits: Limits,
    progress: Option<Step>,
) -> Result<Adopted> {
    let (to_engine, from_archive) = tokio::io::duplex(BUFFER);
    let mut sink = Sink::new(BufWriter::with_capacity(BUFFER, SyncIoBridge::new(to_engine)));
    let name = target.name.clone();
    let copy = spawn_blocking(move || {
        reader.for_each(limits, |mut entry, content| {
            let is_state = entry.volume == VolumeKind::State.as_str();
            entry.volume = name.resource(&entry.volume);
            if is_state {
                adoption.add(entry, content, &mut sink)
            } else {
                sink.add(&entry, content)
            }
        })?;
        let withheld = adoption.finish(&mut sink)?;
        sink.finish().map(|_| withheld)
    });

    let tar = ReaderStream::with_capacity(from_archive, BUFFER);
    let tar =
        tar.inspect_ok(move |chunk| progress.iter().for_each(|it| it.advance(chunk.len() as u64)));
    let (copied, uploaded) = tokio::join!(copy, target.engine.upload(&holder.container, "/", tar));
    Ok(pipe::outcome(copied?, uploaded)?.0)
}
