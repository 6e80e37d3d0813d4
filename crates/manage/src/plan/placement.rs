//! What the engine had free for a plan: subnets, host ports and a deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use wire::layout::TICKET_FILE;

use super::{Plan, Port, Service, TICKET};
use crate::spec::ServiceName;

/// All that is needed to make an instance's containers again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) plan: Plan,
    pub(crate) placement: Placement,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// Unix seconds, before any `extend`.
    pub(crate) deadline: u64,
    pub(crate) egress_image: String,
    pub(crate) internal: BTreeMap<ServiceName, Network>,
    pub(crate) uplink: Option<Network>,
    /// One for each of the plan's ports.
    pub(crate) host_ports: Vec<u16>,
    /// The volumes that have had their first content and must not get it again.
    pub(crate) filled: BTreeSet<String>,
    /// Where the engine keeps each service's volume of files.
    pub(crate) file_folders: BTreeMap<ServiceName, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) name: String,
    /// The bridge's name on the engine's host.
    pub(crate) bridge: String,
    pub(crate) subnet: Ipv4Net,
}

impl Launch {
    /// Each port of the plan, with the host's port that leads to it.
    pub(crate) fn published(&self) -> impl Iterator<Item = (&Port, u16)> {
        self.plan.ports.iter().zip(self.placement.host_ports.iter().copied())
    }
}

impl Placement {
    /// What is bound from the service's volume of files: each source on the engine's host, and its
    /// path in the container. A volume itself cannot be mounted on a file.
    pub(crate) fn bound_files<'a>(&self, service: &'a Service) -> Vec<(String, &'a str)> {
        let Some(folder) = self.file_folders.get(&service.name) else { return Vec::new() };
        let copies = service.files.iter().enumerate();
        let copies = copies.map(|(index, file)| (format!("{folder}/{index}"), file.to.as_str()));
        let ticket =
            service.has_nested_mounts().then(|| (format!("{folder}/{TICKET}"), TICKET_FILE));
        copies.chain(ticket).collect()
    }

    pub(crate) fn networks_of<'a>(
        &'a self,
        service: &'a Service,
    ) -> impl Iterator<Item = &'a Network> {
        service.networks.iter().filter_map(|name| self.internal.get(name))
    }
}

impl Network {
    /// The prefix length with room for the gateway, `egress`, the services and a few canaries.
    pub(crate) fn prefix_for(services: usize) -> u8 {
        32 - (services + 12).next_power_of_two().ilog2() as u8
    }

    /// On an internal network it is only reserved: nothing has it.
    pub(crate) fn gateway(&self) -> Ipv4Addr {
        self.address(1)
    }

    pub(crate) fn egress_address(&self) -> Ipv4Addr {
        self.address(2)
    }

    pub(crate) fn service_address(&self, service: &Service) -> Ipv4Addr {
        self.address(3 + service.index)
    }

    fn address(&self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.subnet.network().to_bits() + offset)
    }
}
