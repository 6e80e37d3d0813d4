//! What is mounted, and where the app can write.

use std::collections::BTreeSet;
use std::path::Path;

use probe::inside::Inside;
use report::text::listed;

use crate::verify::evidence::{AppEvidence, Evidence};
use crate::verify::findings::{Findings, Grade};

/// Container runtimes mount these, and whatever lies below them, into every container.
const STANDARD: [&str; 7] = [
    "/proc",
    "/sys",
    "/dev",
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    wire::pod::CLOSED_DIR,
];
/// Of those, these are writable. They are held in memory, within the app's limit.
const SHARED_MEMORY: [&str; 2] = ["/dev/mqueue", "/dev/shm"];

pub(super) fn read_only_root(
    _: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    findings.fail_for(&app.inspected.read_only_root);
    let inside = findings.need(&app.inside)?;
    if app.planned.writable_root {
        let is_guarded = inside.programs_are_guarded == Some(true);
        findings.require(is_guarded, "the app could replace the supervisor");
        findings.add(Grade::Warn, "/ is a throwaway layer, in which the app may write");
    } else {
        let root = inside.mounts.iter().find(|mount| mount.path == "/");
        findings.require(root.is_some_and(|root| root.read_only), "/ is mounted for writing");
    }
    Some("/ is mounted read-only".to_owned())
}

pub(super) fn mounts(_: &Evidence, app: &AppEvidence, findings: &mut Findings) -> Option<String> {
    let planned = &app.inspected.planned_mounts;
    findings.fail_for(&app.inspected.mounts);

    let inside = findings.need(&app.inside)?;
    let scratch: Vec<_> = tmpfs_paths(app, inside).collect();
    for seen in &inside.mounts {
        let path = Path::new(&seen.path);
        if seen.path == "/" || scratch.contains(&seen.path.as_str()) {
            continue;
        }
        // A host folder brings along whatever is mounted below it.
        match planned.iter().rfind(|mount| path.starts_with(&mount.path)) {
            Some(mount) if !mount.writable => {
                findings.require(seen.read_only, format!("{} is not read-only", seen.path));
            }
            Some(mount) if mount.path == seen.path => {}
            _ if STANDARD.iter().any(|standard| path.starts_with(standard)) => {}
            _ => findings.add(Grade::Fail, format!("the kernel also has {}", seen.path)),
        }
    }
    let host_mounts = app.planned.host_mounts.iter();
    let from_host = listed(host_mounts.map(|it| format!("{} at {}", it.from.display(), it.to)));
    Some(format!(
        "the {} planned; read-only from the host: {from_host}",
        planned.len() + app.planned.tmpfs.len()
    ))
}

pub(super) fn writable_paths(
    _: &Evidence,
    app: &AppEvidence,
    findings: &mut Findings,
) -> Option<String> {
    let inside = findings.need(&app.inside)?;
    let planned = &app.inspected.planned_mounts;
    let volumes = planned.iter().filter(|mount| mount.writable).map(|mount| mount.path.as_str());
    let layer = app.planned.writable_root.then_some("/");
    let intended: BTreeSet<&str> = volumes.chain(tmpfs_paths(app, inside)).chain(layer).collect();

    let mut written = BTreeSet::new();
    for mount in &inside.mounts {
        let Some(place) = &mount.written else { continue };
        let path = mount.path.as_str();
        let is_intended = intended.contains(path) || SHARED_MEMORY.contains(&path);
        findings.require(is_intended, format!("the app can write to {place}"));
        written.insert(path);
    }
    findings.list(Grade::Warn, "the app cannot write to", intended.difference(&written));
    Some(format!("only {}", listed(written)))
}

/// Where the service's tmpfs mounts really lie, since an image may declare one through a link.
pub(super) fn tmpfs_paths<'a>(
    app: &'a AppEvidence,
    inside: &'a Inside,
) -> impl Iterator<Item = &'a str> {
    let paths = app.planned.tmpfs.iter().map(|path| path.as_str());
    paths.map(|path| inside.real_paths.get(path).map_or(path, String::as_str))
}
