//! The judgements. Each adds its findings, and returns what to say if there are none.

mod behaviour;
mod deadline;
mod networks;
mod pod;
mod privileges;
mod resources;
mod rules;
mod runtime;
mod storage;
mod variables;

use model::plan::EGRESS;

use super::evidence::{AppEvidence, Evidence, Place, Unseen};
use super::findings::{CheckResult, Findings};

type AppCheck = fn(&Evidence, &AppEvidence, &mut Findings) -> Option<String>;
type InstanceCheck = fn(&Evidence, &mut Findings) -> Option<String>;

const OF_EACH_APP: [(&str, AppCheck); 13] = [
    ("runtime", runtime::runtime),
    ("user", privileges::user),
    ("capabilities", privileges::capabilities),
    ("no-new-privileges", privileges::no_new_privileges),
    ("seccomp", privileges::seccomp),
    ("namespaces", privileges::namespaces),
    ("limits", resources::limits),
    ("deadline", deadline::deadline),
    ("read-only-root", storage::read_only_root),
    ("mounts", storage::mounts),
    ("writable-paths", storage::writable_paths),
    ("variables", variables::names),
    ("secrets", variables::secrets),
];

const ON_BRIDGES: [(&str, AppCheck); 3] =
    [("networks", networks::attachments), ("host", behaviour::host), ("uplink", behaviour::uplink)];

const IN_A_POD: [(&str, AppCheck); 6] = [
    ("seal", pod::seal),
    ("node", |all, app, findings| pod::unreached(Place::Node, all, app, findings)),
    ("kubelet", |all, app, findings| pod::unreached(Place::Kubelet, all, app, findings)),
    ("api-server", |all, app, findings| pod::unreached(Place::ApiServer, all, app, findings)),
    ("cluster-dns", |all, app, findings| pod::unreached(Place::Dns, all, app, findings)),
    ("other-pod", pod::other_pod),
];

const THROUGH_EGRESS: [(&str, AppCheck); 2] =
    [("dns", behaviour::dns), ("proxy", behaviour::proxy)];

const OF_THE_INSTANCE: [(&str, InstanceCheck); 5] = [
    // In a pod, each app has this check.
    ("seal", networks::seal),
    ("published-ports", networks::published_ports),
    ("forwards", networks::forwards),
    ("rules", rules::rules),
    ("online", behaviour::online),
];

pub(super) fn judge(evidence: &Evidence) -> Vec<CheckResult> {
    let (mut rows, is_pod) = (Vec::new(), evidence.pod.is_some());
    let wiring = if is_pod { &IN_A_POD[..] } else { &ON_BRIDGES };
    for app in &evidence.apps {
        let service = app.planned.name.as_str();
        let checks = OF_EACH_APP.iter().chain(wiring).chain(&THROUGH_EGRESS);
        rows.extend(checks.map(|(name, check)| row(service, name, |f| check(evidence, app, f))));
    }
    for (service, part) in &evidence.ours {
        rows.push(row(service, "hardening", |f| privileges::hardening(service, part, f)));
    }
    for (name, check) in OF_THE_INSTANCE.into_iter().skip(is_pod.into()) {
        let check = if evidence.launch.plan.has_egress() { check } else { without_subject };
        rows.push(row(EGRESS, name, |f| check(evidence, f)));
    }
    rows
}

fn without_subject(_: &Evidence, findings: &mut Findings) -> Option<String> {
    findings.need(&Err(Unseen::NoNetwork)).cloned()
}

fn row(
    service: &str,
    name: &'static str,
    check: impl FnOnce(&mut Findings) -> Option<String>,
) -> CheckResult {
    let mut findings = Findings::default();
    let passed = check(&mut findings);
    findings.into_row(service, name, passed)
}
