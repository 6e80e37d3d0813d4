use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;

/// An address of a listed host that lies in no reserved range. Only a [`Permit`](crate::Permit)
/// holds one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PublicAddress(SocketAddrV4);

/// A range that tunnels never go to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reserved {
    pub range: Ipv4Net,
    pub purpose: &'static str,
}

impl PublicAddress {
    pub fn ip(self) -> Ipv4Addr {
        *self.0.ip()
    }

    /// With the port that the policy passed.
    pub fn socket(self) -> SocketAddrV4 {
        self.0
    }

    pub(crate) fn new(address: Ipv4Addr, port: u16) -> Result<Self, Reserved> {
        match RESERVED.iter().find(|reserved| reserved.range.contains(&address)) {
            Some(reserved) => Err(*reserved),
            None => Ok(Self(SocketAddrV4::new(address, port))),
        }
    }
}

impl fmt::Display for Reserved {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.range, self.purpose)
    }
}

const RESERVED: [Reserved; 19] = [
    reserved([0, 0, 0, 0], 8, "this network"),
    reserved([10, 0, 0, 0], 8, "private"),
    reserved([34, 118, 224, 0], 20, "the Services of a GKE cluster"),
    reserved([100, 64, 0, 0], 10, "carrier-grade NAT and mesh VPNs"),
    reserved([127, 0, 0, 0], 8, "loopback"),
    reserved([161, 26, 0, 0], 16, "internal to IBM Cloud"),
    reserved([166, 8, 0, 0], 14, "internal to IBM Cloud"),
    reserved([168, 63, 129, 16], 32, "internal to Azure"),
    reserved([169, 254, 0, 0], 16, "link-local and cloud metadata"),
    reserved([172, 16, 0, 0], 12, "private"),
    reserved([192, 0, 0, 0], 24, "protocol assignments"),
    reserved([192, 0, 2, 0], 24, "documentation"),
    reserved([192, 88, 99, 0], 24, "6to4 relays"),
    reserved([192, 168, 0, 0], 16, "private"),
    reserved([198, 18, 0, 0], 15, "benchmarking, and some VPNs' stand-in addresses"),
    reserved([198, 51, 100, 0], 24, "documentation"),
    reserved([203, 0, 113, 0], 24, "documentation"),
    reserved([224, 0, 0, 0], 4, "multicast"),
    reserved([240, 0, 0, 0], 4, "future use and broadcast"),
];

const fn reserved(first: [u8; 4], prefix: u8, purpose: &'static str) -> Reserved {
    Reserved { range: Ipv4Net::new_assert(Ipv4Addr::from_octets(first), prefix), purpose }
}
