//! Who the app is, and what the kernel lets it do. PID 1 is held to the same rules as its children.

use backend::InspectedPart;
use model::plan::EGRESS;
use probe::inside::SeenProcess;
use report::text::listed;
use wire::layout::{PADDOCK_UID, SUPERVISOR};

use crate::verify::evidence::{AppEvidence, Evidence};
use crate::verify::findings::Findings;

/// The kernel gives its first namespaces these fixed inodes.
const HOST_NAMESPACES: [(&str, u64); 3] =
    [("ipc", 0xEFFF_FFFF), ("uts", 0xEFFF_FFFE), ("pid", 0xEFFF_FFFC)];

pub(super) fn user(_: &Evidence, app: &AppEvidence, findings: &mut Findings) -> Option<String> {
    let owner = app.planned.owner;
    findings
        .require(![0, PADDOCK_UID].contains(&owner.uid), format!("uid {} is reserved", owner.uid));
    findings.fail_for(&app.inspected.user);
    for SeenProcess { uids, gids, .. } in processes(app, findings)? {
        findings.forbid("runs as uid", uids.iter().find(|&&uid| uid != owner.uid));
        findings.forbid("is in group", gids.iter().find(|&&gid| gid != owner.gid));
    }
    Some(format!("uid {}, gid {}, no other group", owner.uid, owner.gid))
}

pub(super) fn capabilities(
    _: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    findings.fail_for(&app.inspected.capabilities);
    for SeenProcess { capabilities, .. } in processes(app, findings)? {
        findings.require(*capabilities == 0, format!("the kernel grants {capabilities:#x}"));
    }
    Some("none in any set".to_owned())
}

pub(super) fn no_new_privileges(
    _: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    findings.fail_for(&app.inspected.no_new_privileges);
    let holds = processes(app, findings)?.iter().all(|process| process.no_new_privileges);
    findings.require(holds, "a setuid program would gain privileges");
    Some("set".to_owned())
}

pub(super) fn seccomp(_: &Evidence, app: &AppEvidence, findings: &mut Findings) -> Option<String> {
    findings.fail_for(&app.inspected.seccomp);
    if let Some(guards) = findings.need(&app.inside)?.gvisor() {
        // It leaves the engine's filter out, since no call of the app's reaches the host's kernel.
        findings.require(guards.refuses_namespaces, "the app can make namespaces");
        return Some("gVisor answers each call, and new namespaces are refused".to_owned());
    }
    let holds = processes(app, findings)?.iter().all(|process| process.seccomp_filter);
    findings.require(holds, "system calls are not filtered");
    Some("the engine's default filter is in force".to_owned())
}

pub(super) fn namespaces(
    evidence: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    findings.fail_for(&app.inspected.namespaces);

    let inside = findings.need(&app.inside)?;
    findings.require(inside.init_program == SUPERVISOR, "PID 1 is not the supervisor");
    if inside.gvisor().is_some() {
        // Its inodes are made up. Only the network can be the host's, and then has its addresses.
        let hosts = &findings.need(&evidence.host)?.network.addresses;
        findings.forbid("shared with the host", inside.network.addresses.intersection(hosts));
        return Some("gVisor's own, and no address of the host's; PID 1 is the supervisor".into());
    }
    // A pod's `seal` speaks for its network.
    let net =
        if evidence.pod.is_some() { None } else { Some(findings.need(&evidence.host)?.namespace) };
    let hosts = HOST_NAMESPACES.into_iter().chain(net.map(|net| ("net", net)));
    let shared =
        hosts.filter(|(kind, host)| inside.namespaces.get(*kind).is_none_or(|own| own == host));
    findings.forbid("shared with the host", shared.map(|(kind, _)| kind));
    Some(format!("its own {}; PID 1 is the supervisor", listed(inside.namespaces.keys())))
}

/// Of `egress` or its sidecar.
pub(super) fn hardening(
    service: &str,
    part: &InspectedPart,
    findings: &mut Findings,
) -> Option<String> {
    findings.fail_for(&part.hardening);
    let network = if service == EGRESS { "forwards no packets" } else { "on the host's network" };
    Some(format!("uid {PADDOCK_UID}, no capabilities, read-only, limited, {network}"))
}

fn processes<'a>(app: &'a AppEvidence, findings: &mut Findings) -> Option<[&'a SeenProcess; 2]> {
    findings.need(&app.inside).map(|inside| [&inside.own, &inside.init])
}
