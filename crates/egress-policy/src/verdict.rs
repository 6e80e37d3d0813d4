use std::net::Ipv4Addr;
use std::str::FromStr;

use crate::{Allowlist, HelloError, Hostname, PublicAddress, Reserved};

pub const HTTPS_PORT: u16 = 443;

/// What a client asks for: `host:port`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub host: Hostname,
    pub port: u16,
}

/// Permission to look a name up.
#[derive(Debug)]
pub struct Listed(pub(crate) Target);

/// Permission to dial these addresses.
#[derive(Debug)]
pub struct Permit {
    host: Hostname,
    addresses: Vec<PublicAddress>,
}

/// Why the policy says no.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the target is not a host name and a port")]
    Malformed,
    #[error("the target is an IP address, and only names can be listed")]
    Address,
    #[error("{0} is not on the allowlist")]
    NotListed(Hostname),
    #[error("port {0} is refused: tunnels go only to port {HTTPS_PORT}")]
    Port(u16),
    #[error("the name has no IPv4 address")]
    NoAddress,
    #[error("the name resolves to an address in {1}")]
    NotPublic(Ipv4Addr, Reserved),
    #[error("the TLS server name is {0}, which is not the target")]
    OtherServerName(Hostname),
    #[error(transparent)]
    Hello(#[from] HelloError),
}

impl FromStr for Target {
    type Err = Denial;

    fn from_str(authority: &str) -> Result<Self, Denial> {
        let (host, port) = authority.rsplit_once(':').ok_or(Denial::Malformed)?;
        // `parse` alone would take "+443".
        let digits = Some(port).filter(|port| port.bytes().all(|byte| byte.is_ascii_digit()));
        let port = digits.and_then(|port| port.parse().ok()).ok_or(Denial::Malformed)?;
        match host.parse::<Hostname>() {
            Ok(host) => Ok(Self { host, port }),
            Err(error) if error.is_address() => Err(Denial::Address),
            Err(_) => Err(Denial::Malformed),
        }
    }
}

impl Allowlist {
    pub fn check(&self, target: Target) -> Result<Listed, Denial> {
        // The port comes first: listing the name would not mend it.
        if target.port != HTTPS_PORT {
            return Err(Denial::Port(target.port));
        }
        if !self.contains(&target.host) {
            return Err(Denial::NotListed(target.host));
        }
        Ok(Listed(target))
    }
}

impl Listed {
    pub fn host(&self) -> &Hostname {
        &self.0.host
    }

    /// One reserved address spoils the whole answer.
    pub fn permit(self, answer: &[Ipv4Addr]) -> Result<Permit, Denial> {
        if answer.is_empty() {
            return Err(Denial::NoAddress);
        }
        let Target { host, port } = self.0;
        let check =
            |&ip| PublicAddress::new(ip, port).map_err(|range| Denial::NotPublic(ip, range));
        Ok(Permit { host, addresses: answer.iter().map(check).collect::<Result<_, _>>()? })
    }
}

impl Permit {
    /// Never empty.
    pub fn addresses(&self) -> &[PublicAddress] {
        &self.addresses
    }

    pub fn check_server_name(&self, name: &Hostname) -> Result<(), Denial> {
        if *name == self.host { Ok(()) } else { Err(Denial::OtherServerName(name.clone())) }
    }
}
