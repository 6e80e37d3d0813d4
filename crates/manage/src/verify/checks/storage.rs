//! What is mounted, and where the app can write.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use model::plan::VolumeKind;
use probe::inside::Inside;
use wire::layout::CONTROL_DIR;

use crate::verify::declared::Container;
use crate::verify::evidence::{App, Evidence};
use crate::verify::report::{Findings, Status, listed};

/// Docker mounts these, and whatever lies below them, into every container.
const STANDARD: [&str; 6] =
    ["/proc", "/sys", "/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];
/// Of those, these are writable. They are held in memory, within the app's limit.
const SHARED_MEMORY: [&str; 2] = ["/dev/mqueue", "/dev/shm"];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mount {
    path: String,
    /// A volume's name, or a path of the host.
    source: String,
    writable: bool,
}

pub(super) fn read_only_root(_: &Evidence, app: &App, findings: &mut Findings) -> Option<String> {
    findings.require(app.declared.host_config.readonly_rootfs, "the engine leaves it writable");
    let root = findings.need(&app.inside)?.mounts.iter().find(|mount| mount.path == "/");
    findings.require(root.is_some_and(|root| root.read_only), "/ is mounted for writing");
    Some("/ is mounted read-only".to_owned())
}

pub(super) fn mounts(evidence: &Evidence, app: &App, findings: &mut Findings) -> Option<String> {
    let planned = planned_mounts(evidence, app);
    let tmpfs = app.planned.tmpfs.iter().map(|path| path.as_str()).collect();
    declared_mounts(evidence, &app.declared, &planned, &tmpfs, findings);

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
            _ => findings.add(Status::Fail, format!("the kernel also has {}", seen.path)),
        }
    }
    let host_mounts = app.planned.host_mounts.iter();
    let from_host = listed(host_mounts.map(|it| format!("{} at {}", it.from.display(), it.to)));
    Some(format!(
        "the {} planned; read-only from the host: {from_host}",
        planned.len() + tmpfs.len()
    ))
}

pub(super) fn writable_paths(
    evidence: &Evidence,
    app: &App,
    findings: &mut Findings,
) -> Option<String> {
    let inside = findings.need(&app.inside)?;
    let planned = planned_mounts(evidence, app);
    let volumes = planned.iter().filter(|mount| mount.writable).map(|mount| mount.path.as_str());
    let intended: BTreeSet<&str> = volumes.chain(tmpfs_paths(app, inside)).collect();

    let mut written = BTreeSet::new();
    for mount in &inside.mounts {
        let Some(place) = &mount.written else { continue };
        let path = mount.path.as_str();
        let is_intended = intended.contains(path) || SHARED_MEMORY.contains(&path);
        findings.require(is_intended, format!("the app can write to {place}"));
        written.insert(path);
    }
    findings.list(Status::Warn, "the app cannot write to", intended.difference(&written));
    Some(format!("only {}", listed(written)))
}

/// Where the service's tmpfs mounts really lie, since an image may declare one through a link.
pub(super) fn tmpfs_paths<'a>(app: &'a App, inside: &'a Inside) -> impl Iterator<Item = &'a str> {
    let paths = app.planned.tmpfs.iter().map(|path| path.as_str());
    paths.map(|path| inside.real_paths.get(path).map_or(path, String::as_str))
}

pub(super) fn declared_mounts(
    evidence: &Evidence,
    container: &Container,
    planned: &BTreeSet<Mount>,
    tmpfs: &BTreeSet<&str>,
    findings: &mut Findings,
) {
    let actual = container.mounts.iter().map(|mount| {
        Mount::new(mount.name.as_ref().unwrap_or(&mount.source), &mount.destination, mount.writable)
    });
    let actual: BTreeSet<Mount> = actual.collect();
    findings.forbid("not planned", actual.difference(planned));
    findings.forbid("missing", planned.difference(&actual));
    let volumes = container.mounts.iter().filter_map(|mount| mount.name.as_ref());
    let foreign = volumes.filter(|name| !evidence.plain_volumes.contains(*name));
    findings.forbid("not a plain volume of this instance", foreign);

    let declared = &container.host_config;
    let actual = declared.tmpfs.keys().map(String::as_str).collect();
    findings.forbid("tmpfs not as planned", tmpfs.symmetric_difference(&actual));
    let devices = declared.devices.len() + declared.device_requests.len();
    findings.require(devices + declared.device_cgroup_rules.len() == 0, "it is given devices");
    findings.require(!declared.masked_paths.is_empty(), "the kernel's files are not masked");
}

fn planned_mounts(evidence: &Evidence, app: &App) -> BTreeSet<Mount> {
    let (launch, service) = (evidence.launch, app.planned);
    let control = Mount::new(VolumeKind::Control.of(&launch.plan.name), CONTROL_DIR, false);
    let volumes = service.volumes.iter().map(|it| Mount::new(&it.volume, &it.path, !it.read_only));
    let folders = service.host_mounts.iter().map(|it| Mount::new(it.from.display(), &it.to, false));
    let copies = launch.placement.bound_files(service).into_iter();
    let copies = copies.map(|(source, path)| Mount::new(source, path, false));
    volumes.chain(folders).chain(copies).chain([control]).collect()
}


