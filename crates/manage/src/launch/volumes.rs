//! Creates an instance's volumes.

use anyhow::Result;
use futures_util::future::try_join_all;
use model::plan::{Placement, Plan, VolumeKind};

use crate::engine::{Engine, labels};
use crate::instance::create_volume;

/// Those that exist stay as they are.
pub(super) async fn create_all(
    engine: &Engine,
    plan: &Plan,
    placement: &mut Placement,
) -> Result<()> {
    let creations = plan.volumes.iter().map(|volume| {
        let owner = volume.owner.to_string();
        let labels = plan.labels(&[
            (labels::KIND, volume.kind.as_str()),
            (labels::OWNER, &owner),
            (labels::IN_LEDGER, "true"),
        ]);
        create_volume(engine, &plan.name, &volume.name, labels)
    });
    let created = try_join_all(creations).await?;
    for service in &plan.services {
        let name = VolumeKind::Files.one_of(&plan.name, &service.name);
        if let Some(volume) = created.iter().find(|volume| volume.name == name) {
            placement.file_folders.insert(service.name.clone(), volume.mountpoint.clone());
        }
    }
    Ok(())
}
