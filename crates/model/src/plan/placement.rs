//! What a back end set aside for a plan: addresses and host ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{Plan, PlannedService, PublishedPort};
use crate::spec::ServiceName;

/// All that is needed to make an instance's containers again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub plan: Plan,
    pub placement: Placement,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Placement {
    /// Unix seconds, before any `extend`.
    pub deadline: u64,
    #[serde(default)]
    pub wiring: Wiring,
    pub internal: BTreeMap<ServiceName, Subnet>,
    pub uplink: Option<Subnet>,
    /// One for each of the plan's ports.
    pub host_ports: Vec<u16>,
    /// The volumes that have had their first content and must not get it again.
    pub filled: BTreeSet<String>,
    /// What the back end must remember, in its own terms. Nothing else reads it.
    pub backend: serde_json::Value,
}

/// How an instance's containers are joined.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wiring {
    /// Each has a network stack of its own, and `egress` publishes the host ports.
    #[default]
    Bridges,
    /// They share one, so the subnets lie on its loopback, and none can be started again alone.
    /// Nothing is published: the host ports are those that `manage forward` tries first.
    Pod,
    /// The app has no network but its loopback, on which the subnets lie. `egress` listens there, on
    /// sockets that the supervisor [lends](wire::lending) it.
    Loopback,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Subnet(pub Ipv4Net);

impl Launch {
    /// Whether its apps have a link to `egress`, which the host touches too.
    pub fn has_bridges(&self) -> bool {
        self.plan.has_egress() && self.placement.wiring == Wiring::Bridges
    }

    /// Each port of the plan, with the host's port that leads to it.
    pub fn published(&self) -> impl Iterator<Item = (&PublishedPort, u16)> {
        self.plan.ports.iter().zip(self.placement.host_ports.iter().copied())
    }
}

impl Placement {
    /// For a wiring in which all networks are one loopback.
    pub fn on_loopback(plan: &Plan, wiring: Wiring, deadline: u64) -> Self {
        let subnet = |third: u8| Subnet(Ipv4Net::new_assert(Ipv4Addr::new(127, 77, third, 0), 20));
        Self {
            deadline,
            wiring,
            internal: plan.networks.iter().map(|name| (name.clone(), subnet(0))).collect(),
            uplink: plan.has_egress().then(|| subnet(16)),
            ..Self::default()
        }
    }

    pub fn subnets_of(&self, service: &PlannedService) -> impl Iterator<Item = Subnet> {
        service.networks.iter().filter_map(|name| self.internal.get(name).copied())
    }
}

impl Subnet {
    /// The prefix length with room for the gateway, `egress`, the services and a few canaries.
    pub fn prefix_for(services: usize) -> u8 {
        32 - (services + 12).next_power_of_two().ilog2() as u8
    }

    /// On an internal network it is only reserved: nothing has it.
    pub fn gateway(self) -> Ipv4Addr {
        self.address(1)
    }

    pub fn egress_address(self) -> Ipv4Addr {
        self.address(2)
    }

    pub fn service_address(self, service: &PlannedService) -> Ipv4Addr {
        self.address(3 + service.index)
    }

    fn address(self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.network().to_bits() + offset)
    }
}
