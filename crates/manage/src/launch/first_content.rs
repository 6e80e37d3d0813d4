//! Copies a stack's single files from the host while no app runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use model::Owner;
use model::plan::{Launch, VolumeKind};
use model::spec::Spec;
use report::events;
use tarball::Archive;
use workspace::withheld::Withheld;

use crate::engine::{Engine, Holder};
use super::ticket;

const MAX_COPY_BYTES: u64 = 64 << 20;

pub(super) async fn copy(engine: &Engine, spec: &Spec, launch: &mut Launch) -> Result<()> {
    let copied = launch.plan.volumes.iter().filter(|volume| volume.kind == VolumeKind::Files);
    let volumes: Vec<_> = copied.map(|volume| volume.name.clone()).collect();
    if volumes.is_empty() {
        return Ok(());
    }
    let tar = copies(spec, launch)?.into_stream()?;
    Holder::with(engine, &launch.plan.name, &volumes, |holder| async move {
        engine.upload(&holder.container, Holder::ROOT, tar).await
    })
    .await
}

fn copies(spec: &Spec, Launch { plan, placement }: &Launch) -> Result<Archive> {
    let mut archive = Archive::new()?;
    for service in &plan.services {
        let volume = VolumeKind::Files.one_of(&plan.name, &service.name);
        for (index, file) in service.files.iter().enumerate() {
            let from = file.from.display();
            if !file.from.exists() && placement.filled.contains(&volume) {
                events::warn(format!("{from} is gone, so its earlier copy is used"));
                continue;
            }
            copy_file(&mut archive, spec, &file.from, &format!("{volume}/{index}"), service.owner)
                .with_context(|| format!("cannot copy {from}"))?;
        }
    }
    ticket::void_all(&mut archive, plan)?;
    Ok(archive)
}

fn copy_file(
    archive: &mut Archive,
    spec: &Spec,
    from: &Path,
    name: &str,
    owner: Owner,
) -> Result<()> {
    Withheld::new(spec, from.parent().unwrap_or(from)).refuse(from)?;
    let metadata = fs::symlink_metadata(from)?;
    ensure!(
        metadata.is_file() && metadata.len() <= MAX_COPY_BYTES,
        "it is not a regular file of at most 64 MiB"
    );
    archive.file(name, owner, metadata.permissions().mode() & 0o555 | 0o400, &fs::read(from)?)
}
