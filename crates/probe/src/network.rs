//! The interfaces, routes and addresses of the probe's network namespace.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, UdpSocket};

use serde::{Deserialize, Serialize};

use crate::{read, unreadable};

/// Loopback is left out throughout.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SeenNetwork {
    pub routes: Vec<Route>,
    pub addresses: BTreeSet<Ipv4Addr>,
    pub ipv6_interfaces: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub interface: String,
    pub destination: Ipv4Addr,
    pub prefix: u8,
    pub gateway: Option<Ipv4Addr>,
}

impl Route {
    /// Whether the address is on this route's own link.
    pub fn adjoins(&self, address: Ipv4Addr) -> bool {
        let shared = (address.to_bits() ^ self.destination.to_bits()).leading_zeros();
        self.gateway.is_none() && self.prefix > 0 && shared >= self.prefix.into()
    }

    fn is_to_itself(&self) -> bool {
        self.prefix == 32 && UdpSocket::bind((self.destination, 0)).is_ok()
    }
}

pub(crate) fn look() -> io::Result<SeenNetwork> {
    let ipv6 = match read("/proc/net/if_inet6") {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other?,
    };
    let ipv6_interfaces = ipv6.lines().filter_map(|line| line.split_whitespace().last());
    let (routes, addresses) = if wire::gvisor::is_the_kernel() {
        // It has no trie, and lists each address among the routes.
        let (own, routes): (Vec<_>, _) = routes()?.into_iter().partition(Route::is_to_itself);
        (routes, own.iter().map(|route| route.destination).collect())
    } else {
        (routes()?, steady_addresses()?)
    };
    Ok(SeenNetwork {
        routes,
        addresses,
        ipv6_interfaces: ipv6_interfaces.filter(|&name| name != "lo").map(Into::into).collect(),
    })
}

pub(crate) fn routes() -> io::Result<Vec<Route>> {
    let table = read("/proc/net/route")?;
    let routes = table.lines().skip(1).map(parse_route).collect::<Option<_>>();
    routes.ok_or_else(|| unreadable("/proc/net/route"))
}

fn parse_route(line: &str) -> Option<Route> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let address = |index: usize| {
        Some(Ipv4Addr::from(u32::from_str_radix(fields.get(index)?, 16).ok()?.to_ne_bytes()))
    };
    Some(Route {
        interface: (*fields.first()?).to_owned(),
        destination: address(1)?,
        prefix: address(7)?.to_bits().count_ones().try_into().ok()?,
        gateway: Some(address(2)?).filter(|gateway| !gateway.is_unspecified()),
    })
}

/// The file is read in pieces, and an entry is skipped if another goes away between two of them.
fn steady_addresses() -> io::Result<BTreeSet<Ipv4Addr>> {
    const ATTEMPTS: usize = 10;
    let mut addresses = BTreeSet::new();
    for _ in 0..ATTEMPTS {
        let again = local_addresses(&read("/proc/net/fib_trie")?);
        if again == addresses {
            break;
        }
        addresses = again;
    }
    Ok(addresses)
}

/// The trie lists each address, and below it a line for each route that starts there.
fn local_addresses(trie: &str) -> BTreeSet<Ipv4Addr> {
    let mut leaf: Option<Ipv4Addr> = None;
    let mut local = BTreeSet::new();
    for line in trie.lines().map(str::trim) {
        if let Some(address) = line.strip_prefix("|-- ") {
            leaf = address.parse().ok();
        } else if line == "/32 host LOCAL" {
            local.extend(leaf.filter(|address| !address.is_loopback()));
        }
    }
    local
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_route_without_a_gateway_adjoins_an_address() {
        let link = parse_route("eth0 0002000A 00000000 0001 0 0 0 F8FFFFFF 0 0 0").unwrap();
        assert!(link.adjoins(Ipv4Addr::new(10, 0, 2, 7)));
        assert!(!link.adjoins(Ipv4Addr::new(10, 0, 2, 8)));
        let default = parse_route("eth0 00000000 0102000A 0003 0 0 0 00000000 0 0 0").unwrap();
        assert_eq!(default.gateway, Some(Ipv4Addr::new(10, 0, 2, 1)));
        assert!(!default.adjoins(Ipv4Addr::new(10, 0, 2, 7)));
    }

    #[test]
    fn broadcast_and_loopback_addresses_are_not_local_ones() {
        let trie = "|-- 10.0.2.1\n /24 link UNICAST\n /32 host LOCAL\n|-- 10.0.2.7\n \
            /32 link BROADCAST\n|-- 127.0.0.1\n /32 host LOCAL\n";
        assert_eq!(local_addresses(trie), [Ipv4Addr::new(10, 0, 2, 1)].into());
    }
}
