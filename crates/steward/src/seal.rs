//! The nftables rules by which only Paddock's own user can send a packet out of the pod.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use libc::{NF_ACCEPT, NF_DROP, NFT_CMP_EQ, NFT_CMP_NEQ, NFT_REG_1};
use wire::layout::PADDOCK_UID;
use wire::pod::{ADDRESS_VARIABLES, SEAL_MARKER};

use crate::netlink::{self, attribute};

const TABLE: &[u8] = b"paddock\0";
/// After connection tracking, and before any address translation could turn a packet to loopback.
const PRIORITY: i32 = -150;
const LOOPBACK: u32 = 1;
const IPV4_DESTINATION: i32 = 16;
const ESTABLISHED: u32 = 2;
const RELATED: u32 = 4;

pub(crate) fn apply() -> Result<()> {
    let [pod, node] = ADDRESS_VARIABLES.map(|name| env::var(name).unwrap_or_default());
    ensure!(
        !pod.is_empty() && !node.is_empty() && pod != node,
        "the pod has no network of its own, and sealing it would cut off the node"
    );
    refuse_listeners()?;
    load().context("the node's kernel did not take the nftables rules")?;
    ensure!(wire::pod::is_sealed(), "the nftables rules have no effect in this runtime");
    Ok(())
}

/// Nothing of the pod runs yet, so a listener is a mesh's proxy, which the app could reach on loopback.
fn refuse_listeners() -> Result<()> {
    let tables = [
        fs::read_to_string("/proc/net/tcp")?,
        fs::read_to_string("/proc/net/tcp6").unwrap_or_default(),
    ];
    let listens = |line: &str| line.split_whitespace().nth(3) == Some("0A");
    ensure!(
        !tables.iter().flat_map(|table| table.lines()).any(listens),
        "something else listens in the pod's network; take the namespace out of the service mesh"
    );
    Ok(())
}

fn load() -> Result<()> {
    let is = |key, value: &[u8]| [meta(key), compare(NFT_CMP_EQ, value)].concat();
    let ipv4 = is(libc::NFT_META_NFPROTO, &[libc::NFPROTO_IPV4 as u8]);
    let tcp = is(libc::NFT_META_L4PROTO, &[libc::IPPROTO_TCP as u8]);
    let udp = is(libc::NFT_META_L4PROTO, &[libc::IPPROTO_UDP as u8]);
    let from_port_53 = has(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 0, &53_u16.to_be_bytes());
    let ours = is(libc::NFT_META_SKUID, &PADDOCK_UID.to_ne_bytes());
    let anothers =
        [meta(libc::NFT_META_SKUID), compare(NFT_CMP_NEQ, &PADDOCK_UID.to_ne_bytes())].concat();
    let to_marker = has(libc::NFT_PAYLOAD_NETWORK_HEADER, IPV4_DESTINATION, &SEAL_MARKER.octets());
    let by_loopback = |key| is(key, &LOOPBACK.to_ne_bytes());
    let (accept, drop) = (verdict(NF_ACCEPT), verdict(NF_DROP));
    let reset = expression("reject", &[number(1, libc::NFT_REJECT_TCP_RST)]);

    let outwards: [&[&[u8]]; 7] = [
        &[&ipv4, &to_marker, &drop],
        // By IPv6 an app can take any source address, and so could answer in the resolver's place.
        &[&anothers, &udp, &from_port_53, &drop],
        &[&by_loopback(libc::NFT_META_OIF), &accept],
        &[&ipv4, &ours, &accept],
        // Before the last rule, since an app can bind a port whose flow `egress` has finished with.
        &[&anothers, &tcp, &reset],
        &[&anothers, &drop],
        // The last packets of a socket that `egress` has closed have no owner.
        &[&tcp, &in_state(ESTABLISHED), &accept],
    ];
    let inwards: [&[&[u8]]; 2] = [
        &[&by_loopback(libc::NFT_META_IIF), &accept],
        &[&in_state(ESTABLISHED | RELATED), &accept],
    ];

    // kubelet may run the seal again in the same network.
    let steps = [libc::NFT_MSG_NEWTABLE, libc::NFT_MSG_DELTABLE, libc::NFT_MSG_NEWTABLE];
    let mut changes = Vec::from(steps.map(|step| change(step, &[])));
    changes.extend(chain(b"out\0", libc::NF_INET_LOCAL_OUT, &outwards));
    changes.extend(chain(b"through\0", libc::NF_INET_FORWARD, &[]));
    changes.extend(chain(b"in\0", libc::NF_INET_LOCAL_IN, &inwards));
    let bracket =
        |kind: i32| netlink::message(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
    let batch =
        [bracket(libc::NFNL_MSG_BATCH_BEGIN), changes.concat(), bracket(libc::NFNL_MSG_BATCH_END)];
    netlink::exchange(Some(rustix::net::netlink::NETFILTER), &batch.concat(), changes.len())
}

// The numbers of attributes below are those of `linux/netfilter/nf_tables.h`.

/// A chain that drops whatever its rules do not accept.
fn chain(name: &[u8], hook: i32, rules: &[&[&[u8]]]) -> Vec<Vec<u8>> {
    let hook = nested(4, &[number(1, hook), number(2, PRIORITY)].concat());
    let chain = [attribute(3, name), hook, number(5, NF_DROP), attribute(7, b"filter\0")];
    let rule = |parts: &&[&[u8]]| {
        change(libc::NFT_MSG_NEWRULE, &[attribute(2, name), nested(4, &parts.concat())])
    };
    [change(libc::NFT_MSG_NEWCHAIN, &chain)].into_iter().chain(rules.iter().map(rule)).collect()
}

/// To our table.
fn change(step: i32, attributes: &[Vec<u8>]) -> Vec<u8> {
    let creates =
        if step == libc::NFT_MSG_DELTABLE { 0 } else { libc::NLM_F_CREATE | libc::NLM_F_APPEND };
    let body = [vec![libc::NFPROTO_INET as u8, 0, 0, 0], attribute(1, TABLE), attributes.concat()];
    netlink::message(
        (libc::NFNL_SUBSYS_NFTABLES << 8 | step) as u16,
        libc::NLM_F_ACK | creates,
        &body.concat(),
    )
}

fn meta(key: i32) -> Vec<u8> {
    expression("meta", &[number(1, NFT_REG_1), number(2, key)])
}

/// Whether one of the packet's headers has these bytes at that offset.
fn has(header: i32, offset: i32, bytes: &[u8]) -> Vec<u8> {
    let field =
        [number(1, NFT_REG_1), number(2, header), number(3, offset), number(4, bytes.len() as i32)];
    [expression("payload", &field), compare(NFT_CMP_EQ, bytes)].concat()
}

fn in_state(states: u32) -> Vec<u8> {
    let state = expression("ct", &[number(1, NFT_REG_1), number(2, libc::NFT_CT_STATE)]);
    let (mask, none) = (value(4, &states.to_ne_bytes()), value(5, &[0; 4]));
    let masked = [number(1, NFT_REG_1), number(2, NFT_REG_1), number(3, 4), mask, none];
    [state, expression("bitwise", &masked), compare(NFT_CMP_NEQ, &[0; 4])].concat()
}

fn compare(operator: i32, with: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, NFT_REG_1), number(2, operator), value(3, with)])
}

fn verdict(code: i32) -> Vec<u8> {
    expression(
        "immediate",
        &[number(1, libc::NFT_REG_VERDICT), nested(2, &nested(2, &number(1, code)))],
    )
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(
        1,
        &[attribute(1, &[name.as_bytes(), &[0]].concat()), nested(2, &attributes.concat())]
            .concat(),
    )
}

fn value(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &attribute(1, bytes))
}

fn number(kind: u16, number: i32) -> Vec<u8> {
    attribute(kind, &number.to_be_bytes())
}

fn nested(kind: u16, attributes: &[u8]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, attributes)
}
