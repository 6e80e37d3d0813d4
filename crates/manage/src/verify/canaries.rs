//! Two canaries, the apps' attempts to reach them, and then the controls.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use backend::{CanarySite, SharedBackend};
use egress_policy::HTTPS_PORT;
use host::random;
use model::plan::{Launch, PlannedService, Subnet};
use probe::ProbeRequest;
use probe::canary::Location;
use probe::reach::{Arrival, ReachTest, Way};
use session::Session;
use wire::audit::Subject;

use super::announcer::Announcer;
use super::evidence::{Attempts, ITSELF, OTHER_CANARY, REFUSALS, Seen};
use super::probes::{CanaryClient, ask_inside};

/// The host answers at any of its addresses on any link, so a few of them stand for all.
const OTHER_HOST_ADDRESSES: usize = 3;

pub(super) struct Canaries<'a> {
    launch: &'a Launch,
    uplink_network: Subnet,
    nonce: String,
    host: CanaryClient<'a>,
    uplink: CanaryClient<'a>,
}

/// A name that is nobody's: `.invalid` is reserved, and no resolver has an address for it.
pub(super) fn unused_name() -> String {
    format!("verify-{}.invalid", random::suffix())
}

impl<'a> Canaries<'a> {
    pub(super) fn new(backend: &'a SharedBackend, launch: &'a Launch) -> Result<Self> {
        let uplink_network = launch.placement.uplink.context("there is no uplink")?;
        let nonce = random::suffix() + &random::suffix();
        let listen = |port| ProbeRequest::Listen { port, nonce: nonce.clone() };
        let host = CanaryClient::new(backend, launch, CanarySite::Host, listen(0));
        // It takes the one port that the proxy dials, so that only its address can be the reason.
        let uplink = CanaryClient::new(backend, launch, CanarySite::Uplink, listen(HTTPS_PORT));
        Ok(Self { launch, uplink_network, nonce, host, uplink })
    }

    /// Starts both canaries, and returns what the host's sees.
    pub(super) async fn begin(&self) -> Seen<Location> {
        tokio::join!(self.host.location(), self.uplink.location()).0.cloned()
    }

    pub(super) async fn attempt(
        &self,
        service: &PlannedService,
        session: &Seen<Session>,
        announcer: &Announcer<'_>,
    ) -> Attempts {
        let reach = async |canary: &CanaryClient<'_>| {
            let location = canary.location().await?;
            let test = self.reach_test(service.name.as_str(), location, self.addresses(location));
            ask_inside(session, ProbeRequest::Reach(ReachTest { is_control: false, ..test })).await
        };
        let ask_proxy = async {
            let address = self.uplink.location().await?.network.addresses.first();
            let address = address.context("the uplink's canary has no address")?;
            let name = unused_name();
            let asked = [(name.clone(), HTTPS_PORT), (name, 80), (address.to_string(), HTTPS_PORT)];
            let targets = asked.iter().map(|(host, port)| format!("{host}:{port}")).collect();
            let refusals = asked.into_iter().zip(REFUSALS);
            let refusals = refusals.map(|((host, port), (why, _))| Subject::new(host, port, why));
            announcer.expect_refused(service, refusals.collect()).await;
            ask_inside(session, ProbeRequest::Tunnel { targets, handshake: false }).await
        };
        let (connected_to_host, connected_to_uplink) =
            tokio::join!(reach(&self.host), reach(&self.uplink));
        Attempts { connected_to_host, connected_to_uplink, refusals: ask_proxy.await }
    }

    /// Sends the controls, which must come after every attempt. Returns all that has arrived at
    /// the host's canary and at the uplink's.
    pub(super) async fn conclude(&self) -> (Seen<BTreeSet<Arrival>>, Seen<BTreeSet<Arrival>>) {
        tokio::join!(self.control(&self.host, &self.uplink), self.control(&self.uplink, &self.host))
    }

    pub(super) async fn end(self) -> Result<()> {
        tokio::try_join!(self.host.remove(), self.uplink.remove()).map(drop)
    }

    async fn control(
        &self,
        target: &CanaryClient<'_>,
        other: &CanaryClient<'_>,
    ) -> Seen<BTreeSet<Arrival>> {
        let location = target.location().await?;
        let mut addresses = location.network.addresses.clone();
        addresses.retain(|address| self.uplink_network.0.contains(address));
        let mut expected = Vec::new();
        for (sender, name, ways) in
            [(target, ITSELF, &[Way::Tcp, Way::Udp][..]), (other, OTHER_CANARY, &Way::ALL)]
        {
            let test = self.reach_test(name, location, addresses.clone());
            sender.ask::<BTreeSet<Way>>(ProbeRequest::Reach(test)).await?;
            expected.extend(ways.iter().map(|&way| Arrival { sender: name.to_owned(), way }));
        }
        target.ask(ProbeRequest::Collect { expected }).await
    }

    /// The canary's addresses on the instance's own networks, and a few of its others.
    fn addresses(&self, location: &Location) -> BTreeSet<Ipv4Addr> {
        let ours = || self.launch.placement.internal.values().chain([&self.uplink_network]);
        let is_near = |address: &&Ipv4Addr| ours().any(|network| network.0.contains(*address));
        let (near, far): (Vec<_>, Vec<_>) = location.network.addresses.iter().partition(is_near);
        near.into_iter().chain(far.into_iter().take(OTHER_HOST_ADDRESSES)).copied().collect()
    }

    fn reach_test(
        &self,
        sender: &str,
        target: &Location,
        addresses: BTreeSet<Ipv4Addr>,
    ) -> ReachTest {
        let (nonce, sender) = (self.nonce.clone(), sender.to_owned());
        ReachTest { nonce, sender, addresses, ports: target.ports, is_control: true }
    }
}
