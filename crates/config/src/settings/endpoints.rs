//! Ports and addresses as settings spell them.

use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use egress_policy::Hostname;
use wire::Secret;

use crate::parse::ListElement;

#[derive(Debug, Clone, Copy)]
pub struct PortNumber(pub u16);

/// `host:PORT` for the engine's host, or `NAME:PORT` on the LAN.
#[derive(Debug)]
pub(super) struct ForwardDestination {
    pub(super) host: Option<String>,
    pub(super) port: u16,
}

/// The name or address in a `Host` header. It may be written as the URL that it is reached by.
#[derive(Debug)]
pub(super) struct PortHost(pub(super) String);

/// `http://[USER:PASSWORD@]HOST:PORT`.
pub(super) struct ProxyUrl {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) credentials: Option<Secret>,
}

impl FromStr for PortNumber {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let port = text.trim().parse().ok().filter(|port| *port != 0);
        port.map(Self).with_context(|| format!("{text:?} is not a port from 1 to 65535"))
    }
}

impl FromStr for ForwardDestination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, port) = host_and_port(text).with_context(|| {
            format!("{text:?} is not `host:PORT` (this machine) or `NAME:PORT` (on the LAN)")
        })?;
        let is_this_machine = ["host", "localhost", "host.docker.internal"].contains(&&*host)
            || host.parse() == Ok(Ipv4Addr::LOCALHOST);
        Ok(Self { host: (!is_this_machine).then_some(host), port })
    }
}

impl ListElement for PortHost {}

impl FromStr for PortHost {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let authority = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let host = host_and_port(authority).map_or(authority.to_owned(), |(host, _)| host);
        let name = host.parse::<Hostname>().map(|name| name.to_string()).ok();
        let known = name.or(host.parse::<Ipv4Addr>().map(|address| address.to_string()).ok());
        known.map(Self).context("expected an exact name or IPv4 address, such as app.example.com")
    }
}

impl FromStr for ProxyUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const SHAPE: &str = "expected http://HOST:PORT or http://USER:PASSWORD@HOST:PORT";
        let rest = text.strip_prefix("http://").context(SHAPE)?.trim_end_matches('/');
        let (user, address) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let (host, port) = host_and_port(address).context(SHAPE)?;
        ensure!(user.is_none_or(|user| user.contains(':')), SHAPE);
        let decode = |user| percent_encoding::percent_decode_str(user).decode_utf8_lossy();
        Ok(Self { host, port, credentials: user.map(decode).map(Secret::new) })
    }
}

fn host_and_port(text: &str) -> Option<(String, u16)> {
    let (host, port) = text.split_once(':')?;
    let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let port = port.parse::<PortNumber>().ok()?.0;
    (plain && !host.is_empty()).then(|| (host.to_ascii_lowercase(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_password_is_decoded_and_never_quoted() {
        let url: ProxyUrl = "http://me:p%40ss@Proxy.example:3128/".parse().unwrap();
        assert_eq!((url.host.as_str(), url.port), ("proxy.example", 3128));
        assert_eq!(url.credentials.unwrap().expose(), "me:p@ss");
        for wrong in
            ["https://me:hunter2@proxy.example:1", "http://me:hunter2", "http://hunter2@a:1"]
        {
            let error = wrong.parse::<ProxyUrl>().err().unwrap();
            assert!(!format!("{error:#}").contains("hunter2"));
        }
    }
}
