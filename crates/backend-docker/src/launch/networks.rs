//! Creates an instance's networks, and seals them.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, anyhow};
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use futures_util::future::try_join_all;
use host::random;
use ipnet::Ipv4Net;
use model::plan::{Plan, Subnet};
use model::spec::ServiceName;
use report::Hint;

use super::subnets;
use crate::engine::{Engine, errors};
use crate::labels;
use crate::own_images::OwnImage;
use crate::placement::{DEFAULT_BRIDGE, DockerPlacement, Network};

const MTU: &str = "com.docker.network.driver.mtu";
/// Without this the bridge has an address, at which the app reaches the host's services.
const NO_BRIDGE_ADDRESS: &str = "com.docker.network.bridge.inhibit_ipv4";
const CONTAINERS_MEET: &str = "com.docker.network.bridge.enable_icc";
const GATEWAY_MODE: &str = "com.docker.network.bridge.gateway_mode_ipv4";
pub(super) const MASQUERADE: &str = "com.docker.network.bridge.enable_ip_masquerade";
const ATTEMPTS: usize = 8;

/// The uplink, and the `internal` ones.
pub(super) async fn create(
    engine: &Engine,
    plan: &Plan,
    internal: &BTreeSet<ServiceName>,
    placed: &mut DockerPlacement,
) -> Result<()> {
    if !plan.has_egress() {
        return Ok(());
    }
    let existing = engine.docker.list_networks(None).await?;
    let configs =
        existing.iter().filter_map(|network| network.ipam.as_ref()?.config.as_ref()).flatten();
    let mut taken: Vec<Ipv4Net> =
        configs.filter_map(|config| config.subnet.as_ref()?.parse().ok()).collect();
    if engine.endpoint.is_local() {
        taken.extend(host::linux::routes()?);
    }
    // The MTU that an operator sets for the engine applies to its default bridge alone.
    let default = existing.iter().find(|network| network.name.as_deref() == Some(DEFAULT_BRIDGE));
    let mtu = default.and_then(|network| network.options.as_ref()?.get(MTU).cloned());

    let maker = NetworkMaker { engine, plan, taken, mtu };
    let made = internal.iter().map(|name| maker.make(format!("net_{name}"), true));
    let (made, uplink) = tokio::join!(try_join_all(made), maker.make("uplink".to_owned(), false));
    placed.internal = internal.iter().cloned().zip(made?).collect();
    placed.uplink = Some(uplink?);
    Ok(())
}

/// Stops what still reaches the host over a bridge that has no address: broadcast, multicast, and
/// unicast that is forced out of the interface.
pub(super) async fn seal(engine: &Engine, plan: &Plan, placed: &DockerPlacement) -> Result<()> {
    let bridges: Vec<_> = placed.internal.values().map(|network| &*network.bridge).collect();
    if bridges.is_empty() {
        return Ok(());
    }
    let mut seal = OwnImage::Helper.helpers(engine, &plan.name).await?.seal(&bridges);
    seal.labels.extend(labels::of_plan(plan, &[]));
    engine
        .run_to_end(&seal)
        .await
        .context("cannot seal the network against the host")
        .hint("the engine must allow one container with NET_ADMIN on the host's network")
}

struct NetworkMaker<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    taken: Vec<Ipv4Net>,
    mtu: Option<String>,
}

impl NetworkMaker<'_> {
    async fn make(&self, part: String, internal: bool) -> Result<Network> {
        // The engine may still be creating the network of a start that was killed.
        let name = self.plan.name.resource(format!("{part}_{}", random::suffix()));
        let prefix = Subnet::prefix_for(self.plan.services.len());
        let mut attempt = 0;
        loop {
            attempt += 1;
            let subnet =
                subnets::choose(prefix, &self.taken, random::number()).ok_or_else(|| {
                    anyhow!("every subnet that Paddock uses is routed or taken")
                        .hint("`manage gc` frees those of ended instances")
                })?;
            let mut network =
                Network { name: name.clone(), bridge: String::new(), subnet: Subnet(subnet) };
            match self.engine.docker.create_network(self.request(&network, internal)).await {
                Ok(created) => {
                    network.bridge = format!("br-{:.12}", created.id);
                    return Ok(network);
                }
                // Another start took it since we looked.
                Err(error) if attempt < ATTEMPTS && errors::is_subnet_taken(&error) => {}
                Err(error) => {
                    return Err(error).context(format!("cannot create the network {name}"));
                }
            }
        }
    }

    fn request(&self, network: &Network, internal: bool) -> NetworkCreateRequest {
        let config = IpamConfig {
            subnet: Some(network.subnet.0.to_string()),
            gateway: Some(network.subnet.gateway().to_string()),
            ..IpamConfig::default()
        };
        let mut options: HashMap<_, _> =
            self.mtu.iter().map(|mtu| (MTU.to_owned(), mtu.clone())).collect();
        // What is not stated comes from the engine's `default-network-opts`.
        let stated = [
            (NO_BRIDGE_ADDRESS, internal.to_string()),
            (MASQUERADE, (!internal).to_string()),
            (CONTAINERS_MEET, true.to_string()),
            (GATEWAY_MODE, "nat".to_owned()),
        ];
        options.extend(stated.map(|(name, value)| (name.to_owned(), value)));
        NetworkCreateRequest {
            name: network.name.clone(),
            driver: Some("bridge".to_owned()),
            internal: Some(internal),
            enable_ipv6: Some(false),
            ipam: Some(Ipam { config: Some(vec![config]), ..Ipam::default() }),
            options: Some(options),
            labels: Some(labels::of_plan(self.plan, &[]).into_iter().collect()),
            ..NetworkCreateRequest::default()
        }
    }
}
