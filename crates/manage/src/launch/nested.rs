//! Guards mounts that lie inside a volume.
//!
//! The engine follows links when it mounts. One that an app left on the way to such a mount could
//! put the app's own files in the supervisor's place at the next start.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};

use crate::engine::{Engine, Holder, PathKind};
use crate::error::Hint;
use crate::plan::Service;
use crate::spec::{InstanceName, MountPath};

/// Whether the service has such a mount.
pub(super) fn is_exposed(service: &Service) -> bool {
    let (volumes, binds) = mounts(service);
    !ways(&volumes, &binds).is_empty()
}

/// Must pass between creating the services' containers and starting them.
pub(super) async fn check(
    engine: &Engine,
    instance: &InstanceName,
    services: &[Service],
) -> Result<()> {
    for service in services {
        let (volumes, binds) = mounts(service);
        if let Some(path) = behind_links(engine, instance, &volumes, &binds).await?.first() {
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
    let nested = ways(volumes, binds);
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

fn mounts(service: &Service) -> (Vec<(MountPath, String)>, Vec<MountPath>) {
    let volumes = service.volumes.iter().map(|mount| (mount.path.clone(), mount.volume.clone()));
    let files = service.files.iter().map(|file| file.to.clone());
    let binds = service.host_mounts.iter().map(|mount| mount.to.clone()).chain(files);
    (volumes.collect(), binds.collect())
}

/// Each mount that lies in a volume, with that volume and the way down within it.
fn ways<'a>(
    volumes: &'a [(MountPath, String)],
    binds: &'a [MountPath],
) -> Vec<(&'a MountPath, &'a String, &'a Path)> {
    let mut nested = Vec::new();
    for path in volumes.iter().map(|(path, _)| path).chain(binds) {
        for (outer, volume) in volumes.iter().filter(|(outer, _)| outer != path) {
            let way = Path::new(path.as_str()).strip_prefix(outer.as_str());
            nested.extend(way.ok().map(|way| (path, volume, way)));
        }
    }
    nested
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
