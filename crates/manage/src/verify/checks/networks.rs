//! How the instance is wired.

use std::collections::BTreeSet;

use backend::InspectedNetwork;
use egress_policy::HTTPS_PORT;
use probe::network::SeenNetwork;
use report::text::listed;
use wire::layout::PROXY_PORT;

use crate::verify::evidence::{AppEvidence, Evidence};
use crate::verify::findings::{Findings, Grade};

const LOOPBACK: &str = "lo";

pub(super) fn attachments(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let planned: Vec<_> = evidence.launch.placement.subnets_of(app.planned).collect();
    findings.fail_for(&app.inspected.networks);

    let network = &findings.need(&app.inside)?.network;
    // The engine may add a default route to the reserved gateway address, which nothing holds.
    let strays = network.routes.iter().filter(|route| {
        let next_hop = route.gateway.unwrap_or(route.destination);
        !planned.iter().any(|it| next_hop == it.0.network() || next_hop == it.gateway())
    });
    findings.forbid("routes to", strays.map(|it| format!("{}/{}", it.destination, it.prefix)));
    findings.forbid("IPv6 on", &network.ipv6_interfaces);
    if let Some(interfaces) = &app.interfaces {
        return Some(only_loopback(findings.need(interfaces)?, network, findings));
    }
    Some(format!("only internal ones: {}", listed(planned.iter().map(|it| it.0))))
}

fn only_loopback(up: &[String], network: &SeenNetwork, findings: &mut Findings) -> String {
    findings.require(up.iter().any(|name| name == LOOPBACK), "not even loopback was seen");
    findings.forbid("the kernel also has the interface", up.iter().filter(|it| *it != LOOPBACK));
    findings.forbid("it has the address", &network.addresses);
    "none: only loopback, and no route".to_owned()
}

/// The host has no footing on an internal bridge, and takes nothing from it.
pub(super) fn seal(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    if !evidence.launch.has_bridges() {
        findings.add(Grade::Skipped, "it has no bridge: egress listens on its loopback");
        return None;
    }
    let host = findings.need(&evidence.host)?;
    for InspectedNetwork { subnet, host_interface: bridge, faults } in &evidence.networks {
        findings.fail_for(faults);

        let addresses = host.network.addresses.iter();
        findings.forbid("the host holds", addresses.filter(|it| subnet.0.contains(*it)));
        let is_routed = host.network.routes.iter().any(|route| route.interface == *bridge);
        findings.require(!is_routed, format!("the host has a route to {bridge}"));
        findings.require(host.filtering.contains(bridge), format!("rp_filter is off on {bridge}"));
    }
    let bridges = listed(evidence.networks.iter().map(|it| &it.host_interface));
    Some(format!("{bridges}: no host address, rp_filter on, no strangers"))
}

pub(super) fn published_ports(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    findings.fail_for(&evidence.published_ports);
    if evidence.pod.is_some() {
        return Some("none; only `manage forward` leads in".to_owned());
    }
    Some(listed(
        evidence
            .launch
            .published()
            .map(|(port, host)| format!("127.0.0.1:{host} to {}:{}", port.service, port.app)),
    ))
}

/// A forward is a hole made on purpose, so each is a warning.
pub(super) fn forwards(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    let forwards = evidence.launch.plan.forwards.iter();
    let forwards = forwards.map(|(name, forward)| format!("{forward} as {name}:{}", forward.port));
    findings.list(Grade::Warn, "the app may reach", forwards);
    let ports = evidence.launch.plan.forwards.values().map(|forward| forward.port);
    let transparent = evidence.spec.transparent.then_some(HTTPS_PORT);
    let planned: BTreeSet<_> = ports.chain(transparent).chain([PROXY_PORT]).collect();
    let served = &findings.need(&evidence.egress)?.served_ports;
    findings.forbid("egress also serves port", served.difference(&planned));
    findings.forbid("egress does not serve port", planned.difference(served));
    Some("none".to_owned())
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use serde_json::{Value, json};

    use super::*;

    fn status(up: &[&str], addresses: &[Ipv4Addr]) -> Value {
        let up = Vec::from_iter(up.iter().map(ToString::to_string));
        let addresses = addresses.iter().copied().collect();
        let mut findings = Findings::default();
        let passed =
            only_loopback(&up, &SeenNetwork { addresses, ..Default::default() }, &mut findings);
        json!(findings.into_row("app", "networks", Some(passed)))["status"].take()
    }

    #[test]
    fn no_network_means_loopback_and_nothing_else() {
        assert_eq!(status(&["lo"], &[]), "pass");
        assert_eq!(status(&["lo", "eth0"], &[]), "fail");
        assert_eq!(status(&["lo"], &[Ipv4Addr::new(10, 0, 0, 2)]), "fail");
        assert_eq!(status(&[], &[]), "fail");
    }
}
