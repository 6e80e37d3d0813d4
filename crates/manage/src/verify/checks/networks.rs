//! How the instance is wired.

use std::collections::BTreeSet;

use egress_policy::HTTPS_PORT;
use model::plan::EGRESS;
use wire::layout::PROXY_PORT;

use crate::verify::declared::Container;
use crate::verify::evidence::{App, Evidence};
use crate::verify::report::{Findings, Status, listed};

pub(super) fn attachments(
    evidence: &Evidence,
    app: &App,
    findings: &mut Findings,
) -> Option<String> {
    let planned: Vec<_> = evidence.launch.placement.networks_of(app.planned).collect();
    declared_networks(&app.declared, planned.iter().map(|it| it.name.as_str()).collect(), findings);
    let declared = &app.declared.host_config;
    let publishes = declared.publish_all_ports || !declared.port_bindings.is_empty();
    findings.require(!publishes, "it publishes ports of its own");

    let network = &findings.need(&app.inside)?.network;
    // The engine may add a default route to the reserved gateway address, which nothing holds.
    let strays = network.routes.iter().filter(|route| {
        let next_hop = route.gateway.unwrap_or(route.destination);
        !planned.iter().any(|it| next_hop == it.subnet.network() || next_hop == it.gateway())
    });
    findings.forbid("routes to", strays.map(|it| format!("{}/{}", it.destination, it.prefix)));
    findings.forbid("IPv6 on", &network.ipv6_interfaces);
    Some(format!("only internal ones: {}", listed(planned.iter().map(|it| it.subnet))))
}

/// The host has no footing on an internal bridge, and takes nothing from it.
pub(super) fn seal(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    let plan = &evidence.launch.plan;
    let host = findings.need(&evidence.host)?;
    for (name, planned) in &evidence.launch.placement.internal {
        let (declared, bridge) = (evidence.networks.get(&planned.name)?, &planned.bridge);
        findings.require(declared.internal, format!("{} is not internal", planned.name));
        let members = plan.services.iter().filter(|service| service.networks.contains(name));
        let members = members.map(|service| service.name.as_str()).chain([EGRESS]);
        let members: BTreeSet<_> = members.map(|service| plan.name.resource(service)).collect();
        let attached = declared.containers.values().map(|member| &member.name);
        findings.forbid("also attached", attached.filter(|name| !members.contains(*name)));

        let addresses = host.network.addresses.iter();
        findings.forbid("the host holds", addresses.filter(|it| planned.subnet.contains(*it)));
        let is_routed = host.network.routes.iter().any(|route| route.interface == *bridge);
        findings.require(!is_routed, format!("the host has a route to {bridge}"));
        findings.require(host.filtering.contains(bridge), format!("rp_filter is off on {bridge}"));
    }
    let bridges = listed(evidence.launch.placement.internal.values().map(|it| &it.bridge));
    Some(format!("{bridges}: no host address, rp_filter on, no strangers"))
}

pub(super) fn published_ports(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    let ports = || evidence.launch.plan.ports.iter().zip(&evidence.launch.placement.host_ports);
    let planned = ports().map(|(port, host)| format!("127.0.0.1:{host} to {}/tcp", port.relay));
    let planned: BTreeSet<String> = planned.collect();
    let mut actual = BTreeSet::new();
    for (relay, bindings) in &evidence.ours.get(EGRESS)?.network_settings.ports {
        let bindings = bindings.iter().flatten();
        actual.extend(bindings.map(|it| format!("{}:{} to {relay}", it.host_ip, it.host_port)));
    }
    findings.forbid("not planned", actual.difference(&planned));
    findings.forbid("missing", planned.difference(&actual));
    Some(listed(
        ports().map(|(port, host)| format!("127.0.0.1:{host} to {}:{}", port.service, port.app)),
    ))
}

/// A forward is a hole made on purpose, so each is a warning.
pub(super) fn forwards(evidence: &Evidence, findings: &mut Findings) -> Option<String> {
    let forwards = evidence.launch.plan.forwards.iter();
    let forwards = forwards.map(|(name, forward)| format!("{forward} as {name}:{}", forward.port));
    findings.list(Status::Warn, "the app may reach", forwards);
    let ports = evidence.launch.plan.forwards.values().map(|forward| forward.port);
    let transparent = evidence.spec.transparent.then_some(HTTPS_PORT);
    let planned: BTreeSet<_> = ports.chain(transparent).chain([PROXY_PORT]).collect();
    let served = &findings.need(&evidence.egress)?.served_ports;
    findings.forbid("egress also serves port", served.difference(&planned));
    findings.forbid("egress does not serve port", planned.difference(served));
    Some("none".to_owned())
}

pub(super) fn declared_networks(
    container: &Container,
    planned: BTreeSet<&str>,
    findings: &mut Findings,
) {
    let actual = container.network_settings.networks.keys().map(String::as_str).collect();
    findings.forbid("not attached to", planned.difference(&actual));
    findings.forbid("also attached to", actual.difference(&planned));
}
