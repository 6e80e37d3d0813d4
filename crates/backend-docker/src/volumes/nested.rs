//! Guards mounts that lie inside a volume.
//!
//! The engine follows links when it mounts. One that an app left on the way to such a mount could
//! put the app's own files in the supervisor's place at the next start.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use backend::volume_path;
use model::plan::{NestedMount, PlannedService};
use model::spec::{InstanceName, MountPath};
use report::Hint;

use crate::engine::{Engine, PathKind};

/// Must pass between creating the services' containers and starting them.
pub(crate) async fn check(
    engine: &Engine,
    instance: &InstanceName,
    services: &[&PlannedService],
) -> Result<()> {
    for service in services {
        if let Some(path) = behind_links(engine, instance, &service.nested_mounts()).await?.first()
        {
            return Err(anyhow!("the way to {path} leads through a link in the data of {}", service.name)
                .hint("start it without that path and delete the link, or copy the data out with `manage cp`"));
        }
    }
    Ok(())
}

/// The paths of those mounts whose way holds a link.
pub(super) async fn behind_links(
    engine: &Engine,
    instance: &InstanceName,
    mounts: &[NestedMount<'_>],
) -> Result<Vec<MountPath>> {
    if mounts.is_empty() {
        return Ok(Vec::new());
    }
    let volumes: BTreeSet<_> = mounts.iter().map(|mount| mount.volume.to_owned()).collect();
    let access = super::access(engine, instance, &Vec::from_iter(volumes)).await?;
    engine
        .with_container(&access, |container| async move {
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
