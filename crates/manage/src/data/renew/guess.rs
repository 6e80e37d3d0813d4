//! What a volume that is older than the ledger began with, as far as the back end's images tell.

use anyhow::Result;
use backend::VolumeInfo;
use model::plan::{Launch, VolumeKind};
use renewal::Winner;
use report::events;

use super::ledger::{Ledger, Settled, VolumeOrigin};
use crate::instance::Instance;

/// Notes the guesses while the images are at hand. The caller holds the lock.
///
/// A failure is only told, so that a full disk keeps nobody from rescuing data or making room.
pub(crate) async fn complete_ledger(instance: &Instance) {
    let completed = async {
        if old_volumes(instance).next().is_none() {
            return Ok(());
        }
        let launch = instance.stored().await?.and_then(|stored| stored.record.launch);
        let Some(launch) = launch else { return Ok(()) };
        complete_from(instance, &launch).await
    };
    if let Err(error) = completed.await {
        events::warn(format!(
            "cannot note which files {} has from its image: {error:#}",
            instance.name
        ));
    }
}

/// `launch` is the instance's own, or that of the one that it is a copy of.
pub(crate) async fn complete_from(instance: &Instance, launch: &Launch) -> Result<()> {
    if old_volumes(instance).next().is_none() {
        return Ok(());
    }
    let mut ledger = Ledger::read(instance).await?;
    for volume in old_volumes(instance) {
        let part = instance.name.part_of(&volume.name);
        if ledger.get(part).is_none() {
            ledger.set(part, Some(origin(instance, Some(launch), volume).await?));
        }
    }
    ledger.store(instance).await
}

pub(super) async fn origin(
    instance: &Instance,
    launch: Option<&Launch>,
    volume: &VolumeInfo,
) -> Result<VolumeOrigin> {
    let mut origin =
        VolumeOrigin { settled: settled(volume), is_guess: true, ..VolumeOrigin::default() };
    let follows = volume.kind.is_some_and(VolumeKind::follows_the_image);
    let Some(Launch { plan, .. }) = launch.filter(|_| follows) else { return Ok(origin) };
    let name = plan.name.resource(instance.name.part_of(&volume.name));
    let Some((service, mount)) = plan.mounts_of(&name).next() else { return Ok(origin) };
    // An archive's record may be forged, and only one who has an image knows its ID.
    let is_digest = |id: &str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_id = |image: &String| image.strip_prefix("sha256:").is_some_and(is_digest);
    let mut images = Vec::from_iter(Some(service.image.clone()).filter(is_id));
    // Any other volume has the files of the image of its first start, which nothing records.
    if origin.settled.is_none() && !instance.has_volume(VolumeKind::Importing) {
        images.extend(instance.backend.built_images(&instance.name).await?);
    }
    for image in images {
        let listing = instance.backend.list_image(&instance.name, &image, &mount.path).await?;
        origin.listings.extend(listing.filter(|listing| !origin.listings.contains(listing)));
    }
    Ok(origin)
}

fn old_volumes(instance: &Instance) -> impl Iterator<Item = &VolumeInfo> {
    instance.volumes.iter().filter(|volume| {
        volume.kind.is_some_and(VolumeKind::follows_the_image) && !volume.in_ledger
    })
}

/// Each version of an image had volumes of these kinds to itself, and its digest ends their names.
fn settled(volume: &VolumeInfo) -> Option<Settled> {
    let winner = match volume.kind? {
        VolumeKind::Writable => Winner::Image,
        VolumeKind::ImageHome => Winner::App,
        _ => return None,
    };
    Some(Settled { version: volume.name.rsplit_once('_')?.1.to_owned(), winner })
}
