//! Creates an instance's volumes.

use anyhow::{Context, Result, anyhow};
use bollard::models::VolumeCreateRequest;
use futures_util::future::try_join_all;

use crate::engine::Engine;
use crate::engine::labels::{self, Labels};
use crate::error::Hint;
use crate::plan::{Placement, Plan, VolumeKind};

/// Those that exist stay as they are.
pub(super) async fn create_all(
    engine: &Engine,
    plan: &Plan,
    placement: &mut Placement,
) -> Result<()> {
    let creations = plan.volumes.iter().map(|volume| {
        let owner = volume.owner.to_string();
        create(
            engine,
            &volume.name,
            plan.labels(&[(labels::KIND, volume.kind.as_str()), (labels::OWNER, &owner)]),
        )
    });
    let created = try_join_all(creations).await?;
    for service in plan.services.iter().filter(|service| !service.files.is_empty()) {
        let name = VolumeKind::Files.one_of(&plan.name, &service.name);
        let folder = created
            .iter()
            .find(|volume| volume.name == name)
            .map(|volume| volume.mountpoint.clone());
        placement
            .file_folders
            .insert(service.name.clone(), folder.context("the files have no volume")?);
    }
    Ok(())
}

pub(crate) async fn create(
    engine: &Engine,
    name: &str,
    labels: Labels,
) -> Result<bollard::models::Volume> {
    let request = VolumeCreateRequest {
        name: Some(name.to_owned()),
        driver: Some("local".to_owned()),
        labels: Some(labels.clone().into_iter().collect()),
        ..VolumeCreateRequest::default()
    };
    let volume = engine.docker.create_volume(request).await;
    let volume = volume.with_context(|| format!("cannot create the volume {name}"))?;
    // The engine hands back any volume of that name, and one with options can be a host folder.
    if volume.labels.get(labels::INSTANCE) != labels.get(labels::INSTANCE)
        || !volume.options.is_empty()
    {
        return Err(anyhow!("a volume named {name} exists and is not Paddock's")
            .hint("choose another name for the instance, or remove that volume"));
    }
    Ok(volume)
}
