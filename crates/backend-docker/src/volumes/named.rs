//! Creates and removes single volumes.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backend::{Parts, VolumeInfo};
use bollard::models::{Volume, VolumeCreateRequest};
use bollard::query_parameters::RemoveVolumeOptions;
use futures_util::future::try_join_all;
use model::spec::InstanceName;
use report::Hint;

use crate::engine::Engine;
use crate::engine::errors::{found, has_status};
use crate::{labels, listing};

/// It changes nothing, but no kind of `prune` takes a volume that has an option.
const NO_QUOTA: (&str, &str) = ("size", "0");
const ATTEMPTS: usize = 50;
const PAUSE: Duration = Duration::from_millis(100);

/// One that exists stays as it is.
pub(crate) async fn create(
    engine: &Engine,
    instance: &InstanceName,
    wanted: &VolumeInfo,
) -> Result<Volume> {
    let marks = [
        (labels::KIND, wanted.kind.map(|kind| kind.as_str().to_owned())),
        (labels::OWNER, wanted.owner.map(|owner| owner.to_string())),
        (labels::IN_LEDGER, wanted.in_ledger.then(|| true.to_string())),
        (labels::DEADLINE, wanted.deadline.map(|deadline| deadline.to_string())),
        (labels::ONE_OFF, Some(wanted.one_off.to_string())),
    ];
    let marks = marks.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let (name, options) = (&wanted.name, [(NO_QUOTA.0.to_owned(), NO_QUOTA.1.to_owned())]);
    let request = VolumeCreateRequest {
        name: Some(name.clone()),
        driver: Some("local".to_owned()),
        driver_opts: (!wanted.one_off).then(|| options.into()),
        labels: Some(labels::of(instance, &[]).into_iter().chain(marks).collect()),
        ..VolumeCreateRequest::default()
    };
    loop {
        let created = engine.docker.create_volume(request.clone()).await;
        created.with_context(|| format!("cannot create the volume {name}"))?;
        // After a restart and a prune, that answer lacks the labels and options of one that exists.
        let volume = engine.docker.inspect_volume(name).await;
        let volume = volume.with_context(|| format!("cannot look at the volume {name}"))?;
        // The engine hands back any volume of that name.
        let owner = volume.labels.get(labels::INSTANCE).map(String::as_str);
        if owner != Some(instance.as_str()) || !is_plain(&volume) {
            return Err(anyhow!("a volume named {name} exists and is not Paddock's")
                .hint("choose another name for the instance, or remove that volume"));
        }
        if !listing::is_stray(&volume) {
            return Ok(volume);
        }
        remove(engine, instance, name).await?;
    }
}

/// Whether the engine keeps it in a folder of its own. Other options can make it a host folder.
pub(crate) fn is_plain(volume: &Volume) -> bool {
    volume.options.iter().all(|(key, value)| (key.as_str(), value.as_str()) == NO_QUOTA)
}

/// A helper that a killed command asked for may hold the volume before the engine lists it.
pub(super) async fn remove(engine: &Engine, instance: &InstanceName, name: &str) -> Result<()> {
    let mut attempt = 0;
    loop {
        attempt += 1;
        match found(engine.bulk().remove_volume(name, None::<RemoveVolumeOptions>).await) {
            Err(in_use) if attempt < ATTEMPTS && has_status(&in_use, 409) => {
                tokio::time::sleep(PAUSE).await;
                let now = listing::one(engine, instance, Parts::Containers).await?;
                let idle = now.helpers().filter(|helper| !helper.running);
                try_join_all(idle.map(|helper| engine.remove_container(&helper.id))).await?;
            }
            other => {
                return other.map(drop).with_context(|| format!("cannot remove the volume {name}"));
            }
        }
    }
}
