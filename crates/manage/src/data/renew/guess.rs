//! What a volume that is older than the ledger began with, as far as the engine's images tell.

use std::collections::HashMap;

use anyhow::Result;
use bollard::models::Volume;
use bollard::query_parameters::ListImagesOptions;
use model::plan::{Launch, VolumeKind};
use renewal::Winner;
use report::events;

use crate::engine::{labels, with_label};
use crate::instance::{Instance, kind_of};
use super::ledger::{Ledger, Origin, Settled};
use super::source;

const MAX_BUILDS: usize = 8;

impl Instance {
    /// Notes the guesses while the images are at hand. The caller holds the lock.
    ///
    /// A failure is only told, so that a full disk keeps nobody from rescuing data or making room.
    pub(crate) async fn complete_ledger(&self) {
        let completed = async {
            if old_volumes(self).next().is_none() {
                return Ok(());
            }
            let launch = self.stored().await?.and_then(|stored| stored.record.launch);
            let Some(launch) = launch else { return Ok(()) };
            complete_from(self, &launch).await
        };
        if let Err(error) = completed.await {
            events::warn(format!(
                "cannot note which files {} has from its image: {error:#}",
                self.name
            ));
        }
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
    volume: &Volume,
) -> Result<Origin> {
    let mut origin = Origin { settled: settled(volume), is_guess: true, ..Origin::default() };
    let follows = kind_of(volume).is_some_and(VolumeKind::follows_the_image);
    let Some(Launch { plan, .. }) = launch.filter(|_| follows) else { return Ok(origin) };
    let name = plan.name.resource(instance.name.part_of(&volume.name));
    let Some((service, mount)) = plan.mounts_of(&name).next() else { return Ok(origin) };
    // An archive's record may be forged, and only one who has an image knows its ID.
    let is_digest = |id: &str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_id = |image: &String| image.strip_prefix("sha256:").is_some_and(is_digest);
    let mut images = Vec::from_iter(Some(service.image.clone()).filter(is_id));
    // Any other volume has the files of the image of its first start, which nothing records.
    if origin.settled.is_none() && !instance.has_volume(VolumeKind::Importing) {
        images.extend(builds(instance).await?);
    }
    for image in images {
        let listing = source::list_image(instance, &image, &mount.path).await?;
        origin.listings.extend(listing.filter(|listing| !origin.listings.contains(listing)));
    }
    Ok(origin)
}

fn old_volumes(instance: &Instance) -> impl Iterator<Item = &Volume> {
    instance.volumes.iter().filter(|volume| {
        kind_of(volume).is_some_and(VolumeKind::follows_the_image)
            && !volume.labels.contains_key(labels::IN_LEDGER)
    })
}

/// Each version of an image had volumes of these kinds to itself, and its digest ends their names.
fn settled(volume: &Volume) -> Option<Settled> {
    let winner = match kind_of(volume)? {
        VolumeKind::Writable => Winner::Image,
        VolumeKind::ImageHome => Winner::App,
        _ => return None,
    };
    Some(Settled { version: volume.name.rsplit_once('_')?.1.to_owned(), winner })
}

/// The oldest of the images that were built for the instance, with or without a tag.
async fn builds(instance: &Instance) -> Result<Vec<String>> {
    let filters = with_label(&format!("{}={}", labels::INSTANCE, instance.name));
    let options = ListImagesOptions { all: true, filters, ..ListImagesOptions::default() };
    let mut images = instance.engine.docker.list_images(Some(options)).await?;
    // The classic builder makes an image of each label, all with the same files.
    let parents: HashMap<_, _> = images.iter().map(|it| (it.parent_id.clone(), it.size)).collect();
    images.retain(|image| parents.get(&image.id) != Some(&image.size));
    images.sort_by_key(|image| image.created);
    Ok(images.into_iter().take(MAX_BUILDS).map(|image| image.id).collect())
}
