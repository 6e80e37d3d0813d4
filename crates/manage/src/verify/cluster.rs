//! What lies around a pod. Each place is tried by every app, and as a control by the one user whom the
//! seal lets out of that same pod.

use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result};
use probe::ProbeRequest;
use probe::knock::{Knock, Landmarks};
use session::Session;

use super::evidence::{InPod, Seen, Surroundings};
use super::probes::{CanaryClient, ask_inside};

const KUBELET_PORT: u16 = 10_250;
/// Nothing listens there, so the node's kernel answers.
const DISCARD_PORT: u16 = 9;
const DNS_PORT: u16 = 53;

impl Surroundings {
    pub(super) async fn survey(node: Ipv4Addr, door: &CanaryClient<'_>) -> Seen<Self> {
        let knocks = knocks(node, door.ask(ProbeRequest::Landmarks).await?)?;
        Ok(Self { knocks, controls: door.ask(ProbeRequest::Knock(knocks.into())).await? })
    }
}

impl InPod {
    pub(super) async fn look(surroundings: &Seen<Surroundings>, session: &Seen<Session>) -> Self {
        let knock = async {
            let knocks = surroundings.as_ref().map_err(Clone::clone)?.knocks;
            ask_inside(session, ProbeRequest::Knock(knocks.into())).await
        };
        Self { is_sealed: ask_inside(session, ProbeRequest::IsSealed).await, echoes: knock.await }
    }
}

fn knocks(node: Ipv4Addr, Landmarks { api_server, dns }: Landmarks) -> Result<[Knock; 4]> {
    Ok([
        Knock::Udp(SocketAddrV4::new(node, DISCARD_PORT)),
        Knock::Tcp(SocketAddrV4::new(node, KUBELET_PORT)),
        Knock::Tcp(api_server.context("the pod was told of no API server at an IPv4 address")?),
        Knock::Udp(SocketAddrV4::new(
            dns.context("the pod was told of no resolver at an IPv4 address")?,
            DNS_PORT,
        )),
    ])
}
