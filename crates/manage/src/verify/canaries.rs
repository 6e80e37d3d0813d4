//! Two canaries, the apps' attempts to reach them, and then the controls.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow, ensure};
use backend::{CanarySite, SharedBackend};
use egress_policy::HTTPS_PORT;
use futures_util::future::try_join_all;
use host::random;
use model::plan::{Launch, PlannedService, Wiring};
use probe::ProbeRequest;
use probe::canary::Location;
use probe::reach::{Arrival, ReachTest, Way};
use session::Session;
use wire::audit::Subject;

use super::announcer::Announcer;
use super::evidence::{Attempts, ITSELF, OTHER_CANARY, REFUSALS, Seen, Unseen};
use super::probes::{CanaryClient, ask_inside};

/// The host answers at any of its addresses on any link, so a few of them stand for all.
const OTHER_HOST_ADDRESSES: usize = 3;

pub(super) struct Canaries<'a> {
    launch: &'a Launch,
    nonce: String,
    /// For a pod it is in the door, where it only sends controls.
    host: CanaryClient<'a>,
    /// `None` if the plan has no network, and is no pod.
    uplink: Option<CanaryClient<'a>>,
}

/// A name that is nobody's: `.invalid` is reserved, and no resolver has an address for it.
pub(super) fn unused_name() -> String {
    format!("verify-{}.invalid", random::suffix())
}

impl<'a> Canaries<'a> {
    pub(super) fn new(backend: &'a SharedBackend, launch: &'a Launch) -> Result<Self> {
        let has_uplink = launch.placement.uplink.is_some();
        ensure!(has_uplink == launch.plan.has_egress(), "the uplink is not as planned");
        let nonce = random::suffix() + &random::suffix();
        let listen = |port| ProbeRequest::Listen { port, nonce: nonce.clone() };
        let is_pod = launch.placement.wiring == Wiring::Pod;
        let site = if is_pod { CanarySite::Door } else { CanarySite::Host };
        let host = CanaryClient::new(backend, launch, site, listen(0));
        // It takes the one port that the proxy dials, so that only its address can be the reason.
        let uplink = (has_uplink || is_pod)
            .then(|| CanaryClient::new(backend, launch, CanarySite::Uplink, listen(HTTPS_PORT)));
        Ok(Self { launch, nonce, host, uplink })
    }

    pub(super) fn is_pod(&self) -> bool {
        self.launch.placement.wiring == Wiring::Pod
    }

    pub(super) fn door(&self) -> &CanaryClient<'a> {
        &self.host
    }

    /// Starts the canaries, and returns what the host's sees.
    pub(super) async fn begin(&self) -> Seen<Location> {
        let on_host = async { self.on_host()?.location().await };
        tokio::join!(on_host, async { self.uplink()?.location().await }).0.cloned()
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
            self.launch.placement.uplink.ok_or(Unseen::NoNetwork)?;
            let address = self.uplink()?.location().await?.network.addresses.first();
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
            tokio::join!(async { reach(self.on_host()?).await }, async {
                reach(self.uplink()?).await
            });
        Attempts { connected_to_host, connected_to_uplink, refusals: ask_proxy.await }
    }

    /// Sends the controls, which must come after every attempt. Returns all that has arrived at
    /// the host's canary and at the uplink's.
    pub(super) async fn conclude(&self) -> (Seen<BTreeSet<Arrival>>, Seen<BTreeSet<Arrival>>) {
        let at_uplink = async { self.control(self.uplink()?, Some(&self.host)).await };
        tokio::join!(async { self.control(self.on_host()?, self.uplink.as_ref()).await }, at_uplink)
    }

    pub(super) async fn end(self) -> Result<()> {
        let all = [self.host].into_iter().chain(self.uplink);
        try_join_all(all.map(CanaryClient::remove)).await.map(drop)
    }

    fn on_host(&self) -> Seen<&CanaryClient<'a>> {
        if self.is_pod() {
            Err(anyhow!("a pod has no canary on its node").into())
        } else {
            Ok(&self.host)
        }
    }

    fn uplink(&self) -> Seen<&CanaryClient<'a>> {
        self.uplink.as_ref().ok_or(Unseen::NoNetwork)
    }

    async fn control(
        &self,
        target: &CanaryClient<'_>,
        other: Option<&CanaryClient<'_>>,
    ) -> Seen<BTreeSet<Arrival>> {
        let location = target.location().await?;
        // A control broadcasts on the links of its addresses, so none may be on a link that leads out.
        let addresses: BTreeSet<_> = match self.launch.placement.uplink {
            _ if self.is_pod() => location.network.addresses.clone(),
            Some(ours) if self.launch.has_bridges() => location
                .network
                .addresses
                .iter()
                .copied()
                .filter(|it| ours.0.contains(it))
                .collect(),
            _ => [Ipv4Addr::LOCALHOST].into(),
        };
        let mut expected = Vec::new();
        // Otherwise they share no link that is ours alone.
        let other = other.filter(|_| self.is_pod() || self.launch.has_bridges());
        let other = other.map(|other| (other, OTHER_CANARY, &Way::ALL[..]));
        for (sender, name, ways) in
            [(target, ITSELF, &[Way::Tcp, Way::Udp][..])].into_iter().chain(other)
        {
            let test = self.reach_test(name, location, addresses.clone());
            sender.ask::<BTreeSet<Way>>(ProbeRequest::Reach(test)).await?;
            expected.extend(ways.iter().map(|&way| Arrival { sender: name.to_owned(), way }));
        }
        target.ask(ProbeRequest::Collect { expected }).await
    }

    /// The canary's addresses on the instance's own networks, and a few of its others.
    fn addresses(&self, location: &Location) -> BTreeSet<Ipv4Addr> {
        let placement = &self.launch.placement;
        let ours = || placement.internal.values().chain(&placement.uplink);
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
