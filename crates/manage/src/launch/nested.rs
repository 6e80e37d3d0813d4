//! Guards mounts that lie inside a volume.
//!
//! The engine follows links when it mounts. One that an app left on the way to such a mount could
//! put the app's own files in the supervisor's place at the next start.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};

use crate::engine::{Engine, Holder, PathKind};
use crate::error::Hint;
use crate::plan::Plan;
use crate::spec::{InstanceName, MountPath};

/// Must pass before a container is started on volumes that hold anything of an app's.
pub(super) async fn check(engine: &Engine, plan: &Plan) -> Result<()> {
    for service in &plan.services {
        let volumes: Vec<_> = service
            .volumes
            .iter()
            .map(|mount| (mount.path.clone(), mount.volume.clone()))
            .collect();
        let files = service.files.iter().map(|file| file.to.clone());
        let binds: Vec<_> =
            service.host_mounts.iter().map(|mount| mount.to.clone()).chain(files).collect();
        if let Some(path) = behind_links(engine, &plan.name, &volumes, &binds).await?.first() {
            return Err(anyhow!("the way to {path} leads through a link in the data of {}", service.name)
                .hint("start it without that path and delete the link, or copy the data out with `manage cp`"));
        }
    }
    Ok(())
}

/// The paths among the mounts whose way down through one of the volumes holds a link.
pub(super) async fn behind_links(
    engine: &Engine,
    instance: &InstanceName,
    volumes: &[(MountPath, String)],
    binds: &[MountPath],
) -> Result<Vec<MountPath>> {
    let mut nested = Vec::new();
    for path in volumes.iter().map(|(path, _)| path).chain(binds) {
        for (outer, volume) in volumes.iter().filter(|(outer, _)| outer != path) {
            let way = Path::new(path.as_str()).strip_prefix(outer.as_str());
            nested.extend(way.ok().map(|way| (path, volume, way)));
        }
    }
    if nested.is_empty() {
        return Ok(Vec::new());
    }
    let outer = Vec::from_iter(
        nested.iter().map(|(_, volume, _)| (*volume).clone()).collect::<BTreeSet<_>>(),
    );
    Holder::with(engine, instance, &outer, async |holder| {
        let mut found = Vec::new();
        for (path, volume, way) in &nested {
            if has_link(engine, holder, volume, way).await? {
                found.push((*path).clone());
            }
        }
        Ok(found)
    })
    .await
}

async fn has_link(engine: &Engine, holder: &Holder, volume: &str, way: &Path) -> Result<bool> {
    let mut walked = Holder::path(volume);
    for part in way {
        walked = format!("{walked}/{}", part.display());
        match engine.stat(&holder.container, &walked).await? {
            Some(PathKind::Folder { .. }) => {}
            Some(PathKind::Link { .. }) => return Ok(true),
            None | Some(PathKind::File { .. }) => break,
        }
    }
    Ok(false)
}
