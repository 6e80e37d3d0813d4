//! What is handed to running containers: their policy to `egress`, and its command to each app.
//!
//! Secret values travel only here, over a session or the control channel. No back end stores them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use anyhow::{Context, Result};
use config::{CommandLine, Variables, logins, settings};
use egress_policy::Hostname;
use model::plan::{self, Launch, Placement, Plan, PlannedService, PublishedPort, Subnet, Wiring};
use model::record::Record;
use model::spec::{DotenvName, InstanceName, Service, Spec, Text};
use report::events;
use session_protocol::{Loopback, Release};
use sha2::{Digest, Sha256};
use wire::Secret;
use wire::egress::{ControlRequest, ForwardRule, Ingress, Provision, UpstreamWithLogin};

use crate::credentials::{self, Issued};

/// The operator's values, gathered before anything is created.
pub(super) struct LaunchValues {
    passed: BTreeMap<String, Secret>,
    issued: Issued,
    dotenv: BTreeMap<DotenvName, Secret>,
    /// Unix seconds. The tokens expire then.
    pub(super) deadline: u64,
    upstream_proxy: Option<UpstreamWithLogin>,
}

impl LaunchValues {
    pub(super) fn gather(
        record: &Record,
        name: &InstanceName,
        deadline: u64,
        variables: &Variables,
    ) -> Result<Self> {
        let spec = &record.spec;
        let (set, unset): (Vec<_>, Vec<_>) =
            spec.pass_env.iter().partition(|name| variables.get(name.as_str()).is_some());
        if !unset.is_empty() {
            let names: Vec<_> = unset.iter().map(|name| name.as_str()).collect();
            events::warn(format!("not set, so not passed to the app: {}", names.join(", ")));
        }
        let passed = set.into_iter().map(|name| Ok((name.to_string(), variables.require(name)?)));

        let issued = credentials::issue(spec, name, deadline, &record.placeholders, variables)?;
        let mut values = Self {
            deadline,
            passed: passed.collect::<Result<_>>()?,
            issued,
            dotenv: BTreeMap::new(),
            upstream_proxy: upstream_proxy(spec, variables)?,
        };
        values.dotenv = config::stack::dotenv_values(spec, &values.known(), variables)?;
        Ok(values)
    }

    pub(super) fn provision(
        &self,
        record: &Record,
        hosts: &BTreeSet<Hostname>,
    ) -> Result<ControlRequest> {
        let (spec, Launch { plan, placement }) = (&record.spec, record.launch()?);
        let uplink = placement.uplink.as_ref().context("the instance has no uplink")?;
        let ingress = relayed(plan, placement).filter_map(|port| {
            let service = plan.service(&port.service)?;
            let address = placement.subnets_of(service).next()?.service_address(service);
            Some(Ingress {
                relay_port: port.relay,
                to: SocketAddrV4::new(address, port.app),
                hosts: spec.port_hosts.iter().map(ToString::to_string).collect(),
            })
        });
        let forwards = plan.forwards.iter().map(|(name, to)| ForwardRule {
            name: name.to_string(),
            port: to.port,
            host: to.host.clone(),
        });
        let offline = plan.services.iter().filter(|service| service.offline).flat_map(|service| {
            placement.subnets_of(service).map(|network| network.service_address(service))
        });
        // In a pod, all networks are one.
        let internal =
            BTreeSet::from_iter(placement.internal.values().map(|it| it.egress_address()));
        let was_extended = self.deadline > placement.deadline;
        Ok(ControlRequest::Provision(Box::new(Provision {
            record: record.to_json()?,
            hosts: hosts.iter().map(ToString::to_string).collect(),
            internal: internal.into_iter().collect(),
            offline: offline.collect(),
            uplink: uplink.egress_address(),
            gateway: uplink.gateway(),
            ingress: ingress.collect(),
            forwards: forwards.collect(),
            tokens: if was_extended { self.issued.tokens.clone() } else { BTreeMap::new() },
            transparent: spec.transparent,
            ask: spec.ask,
            dns: spec.dns.clone(),
            upstream_proxy: self.upstream_proxy.clone(),
            interception: self.issued.interception.clone(),
            published_files: self.issued.published_files.clone(),
            one_off_until: plan.one_off.then_some(self.deadline),
        })))
    }

    pub(super) fn release(
        &self,
        Launch { plan, placement }: &Launch,
        service: &PlannedService,
    ) -> Release {
        let known = self.known();
        let mut env = self.passed.clone();
        env.retain(|name, _| service.not_passed.iter().all(|kept| kept.as_str() != name));
        env.extend(
            service.env.iter().map(|(name, text)| (name.clone(), Secret::new(text.fill(&known)))),
        );
        if plan.has_egress() {
            env.extend(self.issued.env.clone());
        }
        if env.get("HTTP_PROXY").is_some_and(|url| plan::proxy_host(url.expose()) == plan::EGRESS) {
            // A server often calls itself by its address, which no plan knows.
            let own = placement.subnets_of(service).map(|it| it.service_address(service));
            let own: String = own.map(|address| format!(",{address}")).collect();
            for (_, direct) in env.iter_mut().filter(|it| it.0.eq_ignore_ascii_case("NO_PROXY")) {
                *direct = Secret::new(direct.expose().to_owned() + &own);
            }
        }
        let ports = relayed(plan, placement).filter(|port| port.service == service.name);
        Release {
            argv: filled(&service.argv, &known),
            cwd: service.working_dir.clone(),
            env,
            loopback: ports
                .map(|port| Loopback { relay_port: port.relay, port: port.app })
                .collect(),
            egress: placement.subnets_of(service).map(Subnet::egress_address).collect(),
            stop_signal: service.stop_signal.clone(),
            supervision: super::supervision::of(plan, service, |words| filled(words, &known)),
            expects_root: service.expects_root,
        }
    }

    /// For each service in the spec's order, of the operator's values that it gets. They are
    /// stored, and so too short to tell a right guess from the many wrong ones that also fit.
    pub(super) fn checksums(&self, spec: &Spec, plan: &Plan) -> Vec<u16> {
        let checksum = |service: &Service| {
            let kept = plan.service(&service.name).map(|it| &it.not_passed);
            let is_kept = |name: &str| kept.into_iter().flatten().any(|it| it.as_str() == name);
            let passed = self.passed.iter().filter(|(name, _)| !is_kept(name)).map(|(_, it)| it);
            let values = passed.chain(service.dotenv_names().filter_map(|it| self.dotenv.get(it)));
            let digest = Sha256::digest(Vec::from_iter(values.map(Secret::expose)).join("\0"));
            u16::from_be_bytes([digest[0], digest[1]])
        };
        spec.services.iter().map(checksum).collect()
    }

    /// For quoting an app's output in an error of ours. A very short value would hide too much.
    pub(super) fn redact(&self, text: &str) -> String {
        let logins =
            self.dotenv.iter().filter(|(it, value)| logins::is_login(&it.name, value.expose()));
        let lines = self
            .passed
            .values()
            .chain(logins.map(|(_, value)| value))
            .chain(self.issued.tokens.values())
            .flat_map(|value| value.expose().lines());
        hide(text, lines.filter(|line| line.len() >= 6))
    }

    fn known(&self) -> BTreeMap<String, Secret> {
        let dotenv = self.dotenv.iter().map(|(name, value)| (name.key(), value.clone()));
        self.passed.clone().into_iter().chain(self.issued.env.clone()).chain(dotenv).collect()
    }
}

/// The ports that `egress` carries inwards. To a pod's, `manage forward` leads over a session.
fn relayed<'a>(
    plan: &'a Plan,
    placement: &Placement,
) -> impl Iterator<Item = &'a PublishedPort> + use<'a> {
    if placement.wiring == Wiring::Pod { &[][..] } else { &plan.ports }.iter()
}

/// The spec's, with its login.
pub(super) fn upstream_proxy(
    spec: &Spec,
    variables: &Variables,
) -> Result<Option<UpstreamWithLogin>> {
    let Some(proxy) = &spec.upstream_proxy else { return Ok(None) };
    let credentials = settings::proxy_credentials(proxy, variables)?;
    Ok(Some(UpstreamWithLogin { host: proxy.host.clone(), port: proxy.port, credentials }))
}

fn filled(words: &[Text], known: &BTreeMap<String, Secret>) -> Vec<String> {
    let fill = |word: &Text| match (word, word.fill(known)) {
        (Text::Line { .. }, line) => line.parse().map_or(vec![line], |CommandLine(all)| all),
        (_, word) => vec![word],
    };
    words.iter().flat_map(fill).collect()
}

/// All are found before any is replaced, since one value may hold or overlap another.
fn hide<'a>(text: &str, values: impl Iterator<Item = &'a str>) -> String {
    let mut found: Vec<_> = values.flat_map(|value| text.match_indices(value)).collect();
    found.sort_unstable();
    let (mut shown, mut from) = (String::new(), 0);
    for (start, value) in found {
        if start >= from {
            shown.extend([&text[from..start], "<hidden>"]);
        }
        from = from.max(start + value.len());
    }
    shown + &text[from..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_is_hidden_whole_though_it_holds_or_overlaps_another() {
        let values = ["appdata", "db://u:hunter2@db/appdata", "data?key"];
        let shown = super::hide("é db://u:hunter2@db/appdata?key, appdata.", values.into_iter());
        assert_eq!(shown, "é <hidden>, <hidden>.");
    }
}
