//! Who the app is, and what the kernel lets it do. PID 1 is held to the same rules as its children.

use probe::inside::Process;
use wire::layout::{PADDOCK_UID, SUPERVISOR};

use crate::verify::declared::HostConfig;
use crate::verify::evidence::{App, Evidence};
use crate::verify::report::{Findings, listed};

/// The kernel gives its first namespaces these fixed inodes.
const HOST_NAMESPACES: [(&str, u64); 3] =
    [("ipc", 0xEFFF_FFFF), ("uts", 0xEFFF_FFFE), ("pid", 0xEFFF_FFFC)];

pub(super) fn user(_: &Evidence, app: &App, findings: &mut Findings) -> Option<String> {
    let (owner, declared) = (app.planned.owner, &app.declared.config.user);
    findings
        .require(![0, PADDOCK_UID].contains(&owner.uid), format!("uid {} is reserved", owner.uid));
    findings.require(*declared == owner.to_string(), format!("the engine has user {declared:?}"));
    for Process { uids, gids, .. } in processes(app, findings)? {
        findings.forbid("runs as uid", uids.iter().find(|&&uid| uid != owner.uid));
        findings.forbid("is in group", gids.iter().find(|&&gid| gid != owner.gid));
    }
    Some(format!("uid {}, gid {}, no other group", owner.uid, owner.gid))
}

pub(super) fn capabilities(_: &Evidence, app: &App, findings: &mut Findings) -> Option<String> {
    declared_capabilities(&app.declared.host_config, findings);
    for Process { capabilities, .. } in processes(app, findings)? {
        findings.require(*capabilities == 0, format!("the kernel grants {capabilities:#x}"));
    }
    Some("none in any set".to_owned())
}

pub(super) fn no_new_privileges(
    _: &Evidence,
    app: &App,
    findings: &mut Findings,
) -> Option<String> {
    declared_no_new_privileges(&app.declared.host_config, findings);
    let holds = processes(app, findings)?.iter().all(|process| process.no_new_privileges);
    findings.require(holds, "a setuid program would gain privileges");
    Some("set".to_owned())
}

pub(super) fn seccomp(_: &Evidence, app: &App, findings: &mut Findings) -> Option<String> {
    declared_profiles(&app.declared.host_config, findings);
    let holds = processes(app, findings)?.iter().all(|process| process.seccomp_filter);
    findings.require(holds, "system calls are not filtered");
    Some("the engine's default filter is in force".to_owned())
}

pub(super) fn namespaces(
    evidence: &Evidence,
    app: &App,
    findings: &mut Findings,
) -> Option<String> {
    let declared = &app.declared.host_config;
    declared_namespaces(declared, findings);
    let network = &declared.network_mode;
    let is_shared = network == "host" || network.starts_with("container:");
    findings.require(!is_shared, format!("its network is {network}"));

    let inside = findings.need(&app.inside)?;
    let hosts =
        HOST_NAMESPACES.into_iter().chain([("net", findings.need(&evidence.host)?.namespace)]);
    let shared =
        hosts.filter(|(kind, host)| inside.namespaces.get(*kind).is_none_or(|own| own == host));
    findings.forbid("shared with the host", shared.map(|(kind, _)| kind));
    findings.require(inside.init_program == SUPERVISOR, "PID 1 is not the supervisor");
    Some(format!("its own {}; PID 1 is the supervisor", listed(inside.namespaces.keys())))
}

pub(super) fn declared_capabilities(declared: &HostConfig, findings: &mut Findings) {
    findings.require(!declared.privileged, "the container is privileged");
    findings.require(declared.cap_drop.iter().any(|name| name == "ALL"), "not all are dropped");
    findings.forbid("added", &declared.cap_add);
}

pub(super) fn declared_no_new_privileges(declared: &HostConfig, findings: &mut Findings) {
    let is_set = |option: &String| {
        matches!(option.strip_prefix("no-new-privileges"), Some("" | ":true" | "=true"))
    };
    findings.require(declared.security_opt.iter().any(is_set), "no-new-privileges is not set");
}

/// Any other option replaces a default of seccomp, AppArmor or SELinux.
pub(super) fn declared_profiles(declared: &HostConfig, findings: &mut Findings) {
    let others = declared.security_opt.iter().filter(|it| !it.starts_with("no-new-privileges"));
    findings.forbid("security options", others.map(|option| format!("{option:.40}")));
}

pub(super) fn declared_namespaces(declared: &HostConfig, findings: &mut Findings) {
    let modes = [
        ("pid", &declared.pid_mode, ""),
        ("ipc", &declared.ipc_mode, "private"),
        ("uts", &declared.uts_mode, ""),
        ("user", &declared.userns_mode, ""),
    ];
    let changed = modes.into_iter().filter(|(_, mode, private)| mode != private);
    findings.forbid("not private", changed.map(|(kind, mode, _)| format!("{kind}={mode}")));
}

fn processes<'a>(app: &'a App, findings: &mut Findings) -> Option<[&'a Process; 2]> {
    findings.need(&app.inside).map(|inside| [&inside.own, &inside.init])
}
