//! Copies a stack's single files from the host while no app runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use backend::{SharedBackend, volume_path};
use futures_util::StreamExt;
use model::Owner;
use model::plan::{Launch, VolumeKind};
use model::spec::Spec;
use report::events;
use tarball::Archive;
use workspace::withheld::Withheld;

const MAX_COPY_BYTES: u64 = 64 << 20;

pub(super) async fn copy_files(
    backend: &SharedBackend,
    spec: &Spec,
    launch: &Launch,
) -> Result<()> {
    let plan = &launch.plan;
    let with_files = plan.services.iter().filter(|service| !service.files.is_empty());
    let volumes: Vec<_> =
        with_files.map(|it| VolumeKind::Files.one_of(&plan.name, &it.name)).collect();
    if volumes.is_empty() {
        return Ok(());
    }
    backend.write_volumes(&plan.name, &volumes, copies(spec, launch)?.into_stream()?.boxed()).await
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
            copy_file(
                &mut archive,
                spec,
                &file.from,
                &format!("{}/{index}", volume_path(&volume)),
                service.owner,
            )
            .with_context(|| format!("cannot copy {from}"))?;
        }
    }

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
