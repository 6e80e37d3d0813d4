//! Turns on the reverse-path filter of a bridge that has no address, so that the host drops every
//! packet from it. A container's /proc/sys is read-only, hence netlink.

use std::fs;

use anyhow::{Context, Result, ensure};
use steward::netlink::{self, attribute};

const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_RP_FILTER: u16 = 8;

pub fn run(bridge: &str) -> Result<()> {
    set_filter(bridge).with_context(|| format!("cannot seal the bridge {bridge:?}"))?;
    let path = format!("/proc/sys/net/ipv4/conf/{bridge}/rp_filter");
    let value = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    ensure!(value.trim() == "1", "{path} is {} after it was set to 1", value.trim());
    // The filter admits whatever the host would answer over the bridge.
    let routes = fs::read_to_string("/proc/net/route").context("cannot read the host's routes")?;
    let is_routed = routes.lines().any(|route| route.split('\t').next() == Some(bridge));
    ensure!(!is_routed, "the host has an address or a route on {bridge}, which must have none");
    Ok(())
}

fn set_filter(bridge: &str) -> Result<()> {
    ensure!((1..libc::IFNAMSIZ).contains(&bridge.len()), "that is not an interface's name");
    let filter = attribute(IPV4_DEVCONF_RP_FILTER, &1_u32.to_ne_bytes());
    let inet = attribute(libc::AF_INET as u16, &attribute(IFLA_INET_CONF, &filter));
    let body = [
        // An `ifinfomsg` with no index, so that the name selects the interface.
        vec![0; 16],
        attribute(libc::IFLA_IFNAME, &[bridge.as_bytes(), &[0]].concat()),
        attribute(libc::IFLA_AF_SPEC, &inet),
    ]
    .concat();
    netlink::exchange(None, &netlink::message(libc::RTM_SETLINK, libc::NLM_F_ACK, &body), 1)
}
