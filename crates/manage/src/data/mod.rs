//! An instance's data as a whole: `export`, `import` and `fork`, and what a start finds of it.

mod adopt;
mod archive;
mod destination;
mod earlier;
mod export;
mod import;
mod renew;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use backend::{Lock, SharedBackend};
use host::pipe;
use model::plan::VolumeKind;
use model::spec::{InstanceName, Size, Spec};
use report::{Hint, Step};

use self::adopt::{Adoption, Provenance};
use self::archive::ArchiveLimits;
use self::destination::Destination;
pub(crate) use self::earlier::Earlier;
pub(crate) use self::renew::{Ledger, Renewal, complete_ledger};
use crate::disk;
use crate::instance::Instance;

/// The size of each buffer between the back end and the archive.
const BUFFER: usize = 1 << 18;

/// `-` is stdout.
pub(crate) async fn export(
    backend: &SharedBackend,
    name: &InstanceName,
    file: &Path,
) -> Result<()> {
    let (source, _lock) = lock_source(backend, name).await?;
    let (destination, output) = Destination::open(file)?;
    let step = Step::transfer(format!("Exporting {name}"));
    let written = export::write(&source, output, step).await;
    written.and_then(|()| destination.keep()).with_context(|| format!("cannot export {name}"))
}

/// `-` is stdin. Returns the settings that were left out.
pub(crate) async fn import(
    backend: &SharedBackend,
    name: &InstanceName,
    file: &Path,
    disk: Option<Size>,
) -> Result<Vec<&'static str>> {
    let input = if file == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(file)
    };
    let input = input.with_context(|| format!("cannot read {}", file.display()))?;
    let (target, _lock) = lock_target(backend, name).await?;
    let step = Step::transfer(format!("Importing {name}"));
    let imported = async {
        let size = disk.unwrap_or_else(|| Spec::instance(Vec::new()).limits.disk);
        let limits = ArchiveLimits::new(Some(size), disk::room(backend).await?);
        let input = tokio::task::spawn_blocking(move || limits.look_ahead(input)).await??;
        let adoption = Adoption::new(Provenance::Foreign, disk);
        import::read(&target, input, adoption, limits, size.bytes(), Some(step)).await
    };
    disk::blaming(backend, imported)
        .await
        .with_context(|| format!("cannot import {}", file.display()))
}

pub(crate) async fn fork(
    backend: &SharedBackend,
    name: &InstanceName,
    new: &InstanceName,
) -> Result<()> {
    ensure!(name != new, "{new} already exists; give the copy another name");
    // Locks are taken in the order of names, so two forks never wait for each other.
    let (source, target);
    if name < new {
        source = lock_source(backend, name).await?;
        target = lock_target(backend, new).await?;
    } else {
        target = lock_target(backend, new).await?;
        source = lock_source(backend, name).await?;
    }
    let step = Step::transfer(format!("Copying {name} to {new}"));
    let limits = ArchiveLimits::new(None, disk::room(backend).await?);
    let spec = source.0.record().await?.spec;
    let room = spec.limits.disk.bytes().saturating_mul(spec.services.len() as u64);
    let (reader, writer) = io::pipe()?;
    let (written, read) = tokio::join!(
        export::write(&source.0, writer, step),
        import::read(&target.0, reader, Adoption::new(Provenance::Own, None), limits, room, None)
    );
    pipe::outcome(written, read).with_context(|| format!("cannot fork {name}"))?;
    let shared = backend.share_images(name, new).await;
    shared.with_context(|| format!("{new} has its data, but must build its images anew"))
}

async fn lock_source(
    backend: &SharedBackend,
    name: &InstanceName,
) -> Result<(Instance, Box<dyn Lock>)> {
    let (instance, lock) = Instance::lock(backend, name).await?;
    let instance = instance.existing()?;
    // Without a record there would be nothing that an import could start.
    instance.record().await?;
    complete_ledger(&instance).await;
    Ok((instance, lock))
}

async fn lock_target(
    backend: &SharedBackend,
    name: &InstanceName,
) -> Result<(Instance, Box<dyn Lock>)> {
    let (instance, lock) = Instance::lock(backend, name).await?;
    if instance.exists() {
        return Err(anyhow!("{name} already exists")
            .hint(format!("choose another name, or delete its data with `manage rm {name}`")));
    }
    Ok((instance, lock))
}

/// Whether volumes of this kind are exported. The others are made anew at each start.
fn travels(kind: VolumeKind) -> bool {
    use VolumeKind::*;
    match kind {
        Home | ImageHome | Persist | Writable | Named | State => true,
        Files | Control | Forward | Deadline | Importing => false,
    }
}
