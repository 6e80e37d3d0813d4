//! What the steps of an image's build may reach. It is wider than an app's allowlist, since a
//! build fetches from hosts that nobody can name in advance, and apt does so on port 80.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::{Allowlist, Denial, HTTPS_PORT, Listed, Permit, Reserved, Target};

pub const HTTP_PORT: u16 = 80;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildPolicy {
    /// `None` is any public host.
    pub only: Option<Allowlist>,
    /// The addresses of the engine's host. A build chooses its own names, and one may lead there.
    pub host_addresses: Vec<Ipv4Addr>,
}

impl BuildPolicy {
    pub fn check(&self, target: Target) -> Result<Listed, Denial> {
        if ![HTTP_PORT, HTTPS_PORT].contains(&target.port) {
            return Err(Denial::Port(target.port));
        }
        if self.only.as_ref().is_some_and(|list| !list.contains(&target.host)) {
            return Err(Denial::NotListed(target.host));
        }
        Ok(Listed(target))
    }

    pub fn permit(&self, listed: Listed, answer: &[Ipv4Addr]) -> Result<Permit, Denial> {
        let permit = listed.permit(answer)?;
        match answer.iter().find(|address| self.host_addresses.contains(address)) {
            Some(&own) => {
                Err(Denial::NotPublic(own, Reserved { range: own.into(), purpose: "the host" }))
            }
            None => Ok(permit),
        }
    }
}
