//! Chooses the host's ports.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, anyhow};
use model::plan::{Launch, Plan};
use report::Hint;

use crate::engine::Engine;
use crate::lock::Lock;

const DEFAULT_PORT: u16 = 15173;
const MAX_REFUSED: usize = 8;

/// The locks keep concurrent starts off these ports until the engine has bound them.
pub(super) struct Reserved {
    pub(super) ports: Vec<u16>,
    _locks: Vec<Lock>,
}

/// `chosen` is the user's own choice for the first port. A port that is as it was in `earlier`
/// stays where it was, if it can.
pub(super) async fn reserve(
    engine: &Engine,
    plan: &Plan,
    chosen: Option<u16>,
    earlier: Option<&Launch>,
    refused: &[u16],
) -> Result<Reserved> {
    let (mut ports, mut locks) = (Vec::new(), Vec::new());
    let mut published =
        if plan.ports.is_empty() { BTreeSet::new() } else { published(engine).await? };
    published.extend(refused);
    for (index, port) in plan.ports.iter().enumerate() {
        let exact = chosen.filter(|_| index == 0);
        let before = earlier.into_iter().flat_map(Launch::published);
        let same = before.filter(|(old, _)| {
            (&old.service, old.app, old.preferred) == (&port.service, port.app, port.preferred)
        });
        let usual =
            same.map(|(_, host)| host).chain(port.preferred.unwrap_or(DEFAULT_PORT)..=u16::MAX);
        let candidates: Vec<u16> =
            exact.map_or_else(|| usual.take(2000).collect(), |port| vec![port]);
        for candidate in
            candidates.iter().copied().filter(|candidate| !published.contains(candidate))
        {
            let lock = Lock::try_acquire(engine, &format!("port {candidate}")).await?;
            if let Some(lock) = lock.filter(|_| !is_in_use_here(engine, candidate)) {
                ports.push(candidate);
                locks.push(lock);
                break;
            }
        }
        if ports.len() == index {
            return Err(taken(candidates[0]));
        }
    }
    Ok(Reserved { ports, _locks: locks })
}

/// Adds to `refused` the port that the engine could not bind, and returns whether to try again.
/// On a remote engine, nothing shows sooner that a port is taken.
pub(super) fn note_refusal(outcome: &Result<()>, ports: &[u16], refused: &mut Vec<u16>) -> bool {
    let Err(error) = outcome else { return false };
    let text = format!("{error:#}");
    let is_refused = text.contains("address already in use") || text.contains("already allocated");
    let port = ports.iter().find(|port| is_refused && text.contains(&format!("127.0.0.1:{port}")));
    refused.extend(port);
    port.is_some() && refused.len() <= MAX_REFUSED
}

fn taken(port: u16) -> anyhow::Error {
    anyhow!("port {port} on 127.0.0.1 is taken")
        .hint("choose another with --port or SANDBOX_PORT, or leave both out to get a free one")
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
