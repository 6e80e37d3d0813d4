//! Streams an archive into new volumes.
//!
//! A marker volume is made first and removed last. While it exists the name is no instance, and
//! `Instance::lock` discards whatever carries it. So a kill at any moment leaves all or nothing.

use std::io::{BufReader, BufWriter, Read};

use anyhow::{Context, Result, ensure};
use backend::VolumeInfo;
use futures_util::{StreamExt, TryStreamExt};
use host::pipe;
use model::plan::VolumeKind;
use model::spec::InstanceName;
use report::Step;
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::adopt::{Adopted, Adoption};
use super::archive::{self, ArchiveLimits, ArchiveReader, EntrySink, Manifest};
use super::{BUFFER, renew, travels};
use crate::instance::Instance;

/// `target` is locked and does not exist, and gets `room` for so many bytes. Returns the settings that
/// were left out.
pub(super) async fn read(
    target: &Instance,
    input: impl Read + Send + 'static,
    adoption: Adoption,
    limits: ArchiveLimits,
    room: u64,
    step: Option<Step>,
) -> Result<Vec<&'static str>> {
    let reader =
        spawn_blocking(|| ArchiveReader::new(BufReader::with_capacity(BUFFER, input))).await??;
    let volumes = planned(&target.name, &reader.manifest)?;
    let marker = VolumeKind::Importing.of(&target.name);
    let (backend, name) = (&target.backend, &target.name);
    let mark = VolumeInfo::new(marker.clone(), VolumeKind::Importing);
    backend.create_volume(name, &VolumeInfo { room: Some(room), ..mark }).await?;

    let filled = async {
        for volume in &volumes {
            backend.create_volume(name, volume).await?;
        }
        let names: Vec<_> = volumes.into_iter().map(|volume| volume.name).collect();
        let Adopted { withheld, launch } =
            fill(target, &names, reader, adoption, limits, step).await?;
        // An archive that is older than the ledger may name an image that this back end still has.
        if let Some(launch) = launch {
            renew::complete_from(&target.refresh().await?, &launch).await?;
        }
        anyhow::Ok(withheld)
    };
    match filled.await {
        Ok(withheld) => backend.remove_volumes(name, &[marker]).await.map(|()| withheld),
        Err(error) => {
            // If this fails too, the marker stays, and a later command does it.
            let _left_marked = async { target.refresh().await?.remove().await }.await;
            Err(error)
        }
    }
}

/// Each volume's new name. Of what the archive says of it, only what is read below is taken.
fn planned(instance: &InstanceName, manifest: &Manifest) -> Result<Vec<VolumeInfo>> {
    let state = VolumeKind::State;
    ensure!(manifest.volumes.contains_key(state.as_str()), "it holds no instance's settings");
    let volumes = manifest.volumes.iter().map(|(short, stated)| {
        let name = instance.resource(short);
        let kind = stated.get(archive::KIND).map_or("", String::as_str);
        let fits = |kind: &VolumeKind| match kind {
            VolumeKind::State => name == kind.of(instance),
            _ => travels(*kind) && name.starts_with(&kind.one_of(instance, "")),
        };
        let kind = VolumeKind::named(kind).filter(fits);
        let kind = kind.with_context(|| format!("{short} is not a volume that can be imported"))?;
        let owner = stated.get(archive::OWNER).map(|owner| owner.parse()).transpose()?;
        Ok(VolumeInfo {
            owner,
            in_ledger: stated.contains_key(archive::IN_LEDGER),
            ..VolumeInfo::new(name, kind)
        })
    });
    volumes.collect()
}

async fn fill(
    target: &Instance,
    volumes: &[String],
    reader: ArchiveReader<impl Read + Send + 'static>,
    mut adoption: Adoption,
    limits: ArchiveLimits,
    step: Option<Step>,
) -> Result<Adopted> {
    let (to_backend, from_archive) = tokio::io::duplex(BUFFER);
    let mut sink = EntrySink::new(BufWriter::with_capacity(BUFFER, SyncIoBridge::new(to_backend)));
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
        tar.inspect_ok(move |chunk| step.iter().for_each(|it| it.advance(chunk.len() as u64)));
    let (copied, uploaded) =
        tokio::join!(copy, target.backend.write_volumes(&target.name, volumes, tar.boxed()));
    Ok(pipe::outcome(copied?, uploaded)?.0)
}
