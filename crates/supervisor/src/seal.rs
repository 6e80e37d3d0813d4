//! Turns on the reverse-path filter of a bridge that has no address, so that the host drops every
//! packet from it. A container's /proc/sys is read-only, hence netlink.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socket};

const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_RP_FILTER: u16 = 8;
const HEADER: usize = size_of::<libc::nlmsghdr>();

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
    let request = [
        &((HEADER + body.len()) as u32).to_ne_bytes()[..],
        &libc::RTM_SETLINK.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes(),
        &[0; 8],
        &body,
    ]
    .concat();

    let kernel = socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    send(&kernel, &request, SendFlags::empty())?;
    let mut answer = [0; 256];
    let (length, _) = recv(&kernel, &mut answer, RecvFlags::empty())?;
    let Some(code) = answer[..length].get(HEADER..).and_then(<[u8]>::first_chunk) else {
        bail!("the kernel's answer is too short");
    };
    match i32::from_ne_bytes(*code) {
        0 => Ok(()),
        code => Err(Errno::from_raw_os_error(-code).into()),
    }
}

fn attribute(kind: u16, payload: &[u8]) -> Vec<u8> {
    let length = 4 + payload.len();
    let mut bytes = [&(length as u16).to_ne_bytes(), &kind.to_ne_bytes(), payload].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}
