//! Chooses the host's ports.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, anyhow};
use backend::{Lock, Locks, PlacementRequest, PortRefused, Predecessor};
use model::plan::{PAGE_PORTS, Plan};
use report::Hint;

use crate::engine::Engine;

const DEFAULT_PORT: u16 = 15173;

/// A port that is as it was in the last launch stays where it was, if it can.
pub(super) async fn reserve(
    engine: &Engine,
    plan: &Plan,
    request: PlacementRequest<'_>,
) -> Result<(Vec<u16>, Vec<Box<dyn Lock>>)> {
    let earlier = match request.predecessor {
        Predecessor::None => Vec::new(),
        Predecessor::Ended(launch) | Predecessor::Running(launch) => launch.published().collect(),
    };
    let (mut ports, mut locks) = (Vec::new(), Vec::new());
    let mut published =
        if plan.ports.is_empty() { BTreeSet::new() } else { published(engine).await? };
    published.extend(request.refused_ports);
    for (index, port) in plan.ports.iter().enumerate() {
        let exact = request.host_port.filter(|_| index == 0);
        let same = earlier.iter().filter(|(old, _)| {
            (&old.service, old.app, old.preferred) == (&port.service, port.app, port.preferred)
        });
        let usual =
            same.map(|(_, host)| *host).chain(port.preferred.unwrap_or(DEFAULT_PORT)..=u16::MAX);
        let usual = usual.filter(|port| !PAGE_PORTS.contains(port));
        let candidates: Vec<u16> =
            exact.map_or_else(|| usual.take(2000).collect(), |port| vec![port]);
        for &candidate in &candidates {
            if published.contains(&candidate) {
                continue;
            }
            let lock = engine.try_lock(&format!("port {candidate}")).await?;
            if let Some(lock) = lock.filter(|_| !is_in_use_here(engine, candidate)) {
                ports.push(candidate);
                locks.push(lock);
                break;
            }
        }
        if ports.len() == index {
            return Err(anyhow!("{}", PortRefused(candidates[0])).hint(
                "choose another with --port or SANDBOX_PORT, or leave both out to get a free one",
            ));
        }
    }
    Ok((ports, locks))
}

async fn published(engine: &Engine) -> Result<BTreeSet<u16>> {
    let containers = engine.docker.list_containers(None).await?;
    let ports = containers.into_iter().flat_map(|container| container.ports.unwrap_or_default());
    Ok(ports.filter_map(|port| port.public_port).collect())
}

/// The engine may bind a low port that we may not, so only this one error counts.
fn is_in_use_here(engine: &Engine, port: u16) -> bool {
    engine.endpoint.is_local()
        && TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}
