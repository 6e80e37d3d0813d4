//! `egress` and its sidecar. Their image holds no probe, so the engine is the only witness.

use std::collections::BTreeSet;

use model::Owner;
use model::plan::{EGRESS, VolumeKind};
use wire::layout::{CONTROL_DIR, FORWARD_DIR, PADDOCK_UID, STATE_DIR};

use crate::verify::declared::Container;
use crate::verify::evidence::Evidence;
use crate::verify::report::Findings;
use super::storage::{Mount, self};
use super::{deadline, networks, privileges, resources};

pub(super) fn hardening(
    evidence: &Evidence,
    service: &str,
    container: &Container,
    findings: &mut Findings,
) -> Option<String> {
    let (declared, user) = (&container.host_config, &container.config.user);
    findings.require(container.is_running(), "it is not running");
    findings.require(*user == Owner::PADDOCK.to_string(), format!("its user is {user:?}"));
    findings.require(declared.readonly_rootfs, "its root is writable");
    privileges::declared_capabilities(declared, findings);
    privileges::declared_no_new_privileges(declared, findings);
    privileges::declared_profiles(declared, findings);
    privileges::declared_namespaces(declared, findings);
    resources::declared_limits(declared, findings);
    deadline::declared_no_restart(declared, findings);

    let (plan, placement) = (&evidence.launch.plan, &evidence.launch.placement);
    let is_egress = service == EGRESS;
    let volumes = [
        (VolumeKind::Control, CONTROL_DIR, Some(is_egress)),
        (VolumeKind::State, STATE_DIR, is_egress.then_some(true)),
        (VolumeKind::Forward, FORWARD_DIR, (!plan.host_forwards().is_empty()).then_some(true)),
    ];
    let planned = volumes.into_iter().filter_map(|(kind, path, writable)| {
        Some(Mount::new(kind.of(&plan.name), path, writable?))
    });
    storage::declared_mounts(evidence, container, &planned.collect(), &BTreeSet::new(), findings);

    let hardened = format!("uid {PADDOCK_UID}, no capabilities, read-only, limited");
    if !is_egress {
        return Some(format!("{hardened}, on the host's network"));
    }
    let planned = placement.internal.values().chain(&placement.uplink);
    networks::declared_networks(container, planned.map(|it| it.name.as_str()).collect(), findings);
    let forwarding = declared.sysctls.get("net.ipv4.ip_forward");
    findings.require(forwarding.is_some_and(|setting| setting == "0"), "it may forward packets");
    Some(format!("{hardened}, forwards no packets"))
}
