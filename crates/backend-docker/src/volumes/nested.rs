//! Guards mounts that lie inside a volume.
//!
//! The engine follows links when it mounts. One that an app left on the way to such a mount could
//! put the app's own files in the supervisor's place at the next start.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use backend::volume_path;
use layer::PathKind;
use model::Owner;
use model::plan::{NestedMount, PlannedService};
use model::spec::{InstanceName, MountPath};
use report::Hint;

use super::accounts;
use crate::engine::Engine;

/// Must pass between creating the services' containers and starting them.
pub(crate) async fn check(
    engine: &Engine,
    instance: &InstanceName,
    services: &[&PlannedService],
) -> Result<()> {
    for service in services {
        let mut volumes = service.volumes.iter();
        let etc = volumes.find(|it| it.path.as_str() == accounts::FOLDER && !it.read_only);
        let etc = etc.map(|mount| (mount.volume.as_str(), service.owner));
        if let Some(path) = prepare(engine, instance, &service.nested_mounts(), etc).await?.first()
        {
            return Err(anyhow!("the way to {path} leads through a link in the data of {}", service.name)
                .hint("start it without that path and delete the link, or copy the data out with `manage cp`"));
        }
    }
    Ok(())
}

/// Mends the volume at `/etc`, and returns the paths of those mounts whose way holds a link.
pub(super) async fn prepare(
    engine: &Engine,
    instance: &InstanceName,
    mounts: &[NestedMount<'_>],
    etc: Option<(&str, Owner)>,
) -> Result<Vec<MountPath>> {
    if mounts.is_empty() && etc.is_none() {
        return Ok(Vec::new());
    }
    let volumes = mounts.iter().map(|mount| mount.volume).chain(etc.map(|(volume, _)| volume));
    let volumes: BTreeSet<_> = volumes.map(str::to_owned).collect();
    let access = super::access(engine, instance, &Vec::from_iter(volumes)).await?;
    engine
        .with_container(&access, |container| async move {
            if let Some((volume, owner)) = etc {
                accounts::mend(engine, &container, volume, owner).await?;
            }
            let mut found = Vec::new();
            for mount in mounts {
                if has_link(engine, &container, mount).await? {
                    found.push(mount.path.clone());
                }
            }
            Ok(found)
        })
        .await
}

async fn has_link(engine: &Engine, container: &str, mount: &NestedMount<'_>) -> Result<bool> {
    let mut walked = volume_path(mount.volume);
    for part in mount.way {
        walked = format!("{walked}/{}", part.display());
        match engine.stat(container, &walked).await? {
            Some(PathKind::Folder { .. }) => {}
            Some(PathKind::Link { .. }) => return Ok(true),
            None | Some(PathKind::File { .. }) => break,
        }
    }
    Ok(false)
}
