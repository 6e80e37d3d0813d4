//! Describes a placed plan as a pod.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use backend::{PlannedMount, VolumeInfo, volume_path};
use model::Owner;
use model::plan::{
    self, EGRESS, Launch, NAME_FILES, PlannedService, PlannedVolume, VolumeKind, VolumeMount,
};
use model::spec::{MountPath, ServiceName};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wire::disk::{self, Quota};
use wire::layout::{CONTROL_DIR, EGRESS_PROXY, STATE_DIR};
use wire::pod::{Groundwork, LIFELINE, PRIVATE_DIR};

use super::parts::{DATA, Draft, Resources, container, give_json, mount};
use super::sealed::{App, PRIVATE, Sealed, ways};
use crate::api::{is_dns_label, items_of, text_of};
use crate::marks::{self, NotedService, PodNotes};

const CONTROL: &str = "control";
const NAMES: &str = "names";
/// As Docker's.
const SHARED_MEMORY_BYTES: u64 = 64 << 20;

/// This back end's own part of a placement.
#[derive(Serialize, Deserialize)]
pub(crate) struct PodPlacement {
    /// The image of our own programs.
    pub(crate) parts: String,
    /// Of each service's [entrance](wire::pod::Entrance).
    pub(crate) secrets: BTreeMap<ServiceName, [String; 2]>,
    /// By service, the volumes for which its image has any content.
    pub(crate) stocked: BTreeMap<ServiceName, BTreeSet<String>>,
    /// The launch has run before, so an app may have emptied a volume on purpose.
    pub(crate) has_run: bool,
}

/// What tells the first pod of a launch from one that a repair made.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// Unix seconds.
    pub(crate) until: u64,
    pub(crate) fills: bool,
}

impl PodPlacement {
    pub(crate) fn of(launch: &Launch) -> Result<Self> {
        Self::deserialize(&launch.placement.backend)
            .context("it was last started on another back end")
    }
}

impl Timing {
    pub(crate) fn of(pod: &Value) -> Result<Self> {
        let fills = items_of(&pod["spec"]["initContainers"])
            .iter()
            .any(|it| text_of(&it["name"]).starts_with("paddock-fill"));
        Ok(Self { until: PodNotes::of(pod)?.until, fills })
    }
}

pub(crate) fn described(launch: &Launch, Timing { until, fills }: Timing) -> Result<Draft> {
    let (Launch { plan, placement }, placed) = (launch, PodPlacement::of(launch)?);
    let mut pod = Sealed::new(with_its_notes(launch, until), &placed.parts, until);
    if plan.one_off {
        pod.draft.add_scratch(DATA, None);
    } else {
        pod.draft.add_claim(&plan.name);
    }
    let names = pod.add_own_folder(NAMES, Owner::ROOT);
    pod.work.files = [("hosts", hosts(launch)), ("resolv.conf", resolver(launch))]
        .map(|(name, text)| (format!("{names}/{name}"), text))
        .into();
    if plan.has_egress() {
        add_egress(&mut pod, launch, &placed, until);
    }
    let mut made = BTreeSet::new();
    for service in &plan.services {
        for VolumeMount { volume, .. } in
            service.volumes.iter().filter(|it| made.insert(&it.volume))
        {
            let is_shared = plan.mounts_of(volume).any(|(other, _)| other.name != service.name);
            let owner = plan
                .volumes
                .iter()
                .find(|it| it.name == *volume)
                .map_or(service.owner, |it| it.owner);
            pod.add_folder(volume_path(volume), owner, if is_shared { 0o777 } else { 0o755 });
        }
        add_service(
            &mut pod,
            launch,
            service,
            placed.secrets.get(&service.name).context("a service has no entrance")?,
        );
    }
    // A volume that services share is filled by the first that has anything for it, as its owner.
    let mut is_due =
        |volume: &String| fills && !placement.filled.contains(volume) && made.remove(volume);
    for service in &plan.services {
        let is_stocked = |volume: &String| {
            placed.stocked.get(&service.name).is_some_and(|all| all.contains(volume))
        };
        let due = Vec::from_iter(
            service.volumes.iter().filter(|it| is_stocked(&it.volume) && is_due(&it.volume)),
        );
        for VolumeMount { volume, .. } in &due {
            let folder = pod.work.folders.iter_mut().find(|it| it.path == volume_path(volume));
            folder.context("a volume is missing")?.owner = (service.owner.uid, service.owner.gid);
        }
        if !due.is_empty() {
            pod.add_fill(&service.image, service.owner, &due);
        }
    }
    for volume in
        made.into_iter().filter(|it| placed.stocked.values().all(|all| !all.contains(*it)))
    {
        furnish(&mut pod, launch, volume);
    }
    Ok(pod.finish())
}

/// For a volume that nothing fills: the folders that our layer has in it. A runtime would make root's.
fn furnish(pod: &mut Sealed, Launch { plan, .. }: &Launch, volume: &str) {
    let (path, Groundwork { folders, ways, .. }) = (volume_path(volume), &mut pod.work);
    let is_home = plan.mounts_of(volume).any(|(service, mount)| {
        mount.path == MountPath::data_dir()
            || volume == PlannedVolume::home_of(&plan.name, &service.name)
    });
    let to_mounts =
        ways.iter().filter(|way| way.volume == path).filter_map(|way| way.below.rsplit_once('/'));
    let inner =
        to_mounts.map(|(parent, _)| parent).chain(is_home.then_some("workspace")).map(String::from);
    folders
        .iter_mut()
        .filter(|folder| folder.path == path)
        .for_each(|folder| folder.inner = inner.clone().collect());
}

/// All but the tmpfs mounts and those that every container has.
pub(crate) fn planned_mounts(launch: &Launch, service: &PlannedService) -> BTreeSet<PlannedMount> {
    let volumes =
        service.volumes.iter().map(|it| PlannedMount::new(&it.volume, &it.path, !it.read_only));
    let files = service.files.iter().map(|file| PlannedMount::new("a copy", &file.to, false));
    let control = launch.plan.has_egress().then(|| PlannedMount::new(CONTROL, CONTROL_DIR, false));
    volumes.chain(files).chain(control).collect()
}

fn with_its_notes(Launch { plan, placement }: &Launch, until: u64) -> Draft {
    let noted = |service: &PlannedService| NotedService {
        name: service.name.to_string(),
        container: container_name(service),
        image: service.image_name.clone(),
    };
    let notes = PodNotes {
        deadline: placement.deadline,
        until,
        one_off: plan.one_off,
        host_ports: placement.host_ports.clone(),
        services: plan.services.iter().map(noted).collect(),
    };
    let mut draft = Draft::new(&plan.name, None);
    let annotations = &mut draft.0["metadata"]["annotations"];
    annotations[marks::NOTES] = json!(notes).to_string().into();
    if plan.one_off {
        let volumes = Vec::from_iter(plan.volumes.iter().map(|it| VolumeInfo::planned(plan, it)));
        marks::volume_annotations(&volumes, 0)
            .into_iter()
            .for_each(|(key, value)| annotations[key] = value);
    }
    let only = plan.services[0].hostname.as_ref().filter(|_| plan.services.len() == 1);
    if let Some(hostname) = plan.own_hostnames().next().or(only) {
        draft.0["spec"]["hostname"] = json!(hostname);
    }
    draft
}

fn add_egress(pod: &mut Sealed, Launch { plan, .. }: &Launch, placed: &PodPlacement, until: u64) {
    let (state, until) = (VolumeKind::State.of(&plan.name), until.to_string());
    pod.add_folder(volume_path(&state), Owner::PADDOCK, 0o700);
    pod.add_own_folder(CONTROL, Owner::PADDOCK);
    let mut argv = vec![EGRESS_PROXY, "instance", "--until", &until];
    argv.extend(["--lifeline", LIFELINE].into_iter().filter(|_| plan.one_off));
    let mut egress = container(EGRESS, &placed.parts, Owner::PADDOCK, Resources::MEDIUM, &argv);
    mount(&mut egress, (DATA, &state), STATE_DIR, true);
    mount(&mut egress, (CONTROL, ""), CONTROL_DIR, true);
    mount(&mut egress, (PRIVATE, ""), PRIVATE_DIR, true);
    pod.draft.add("containers", egress);
}

fn add_service(
    pod: &mut Sealed,
    Launch { plan, .. }: &Launch,
    service: &PlannedService,
    secrets: &[String; 2],
) {
    let limits = service.running.limits(plan.limits);
    let shared_memory =
        service.running.shared_memory(plan.limits).map_or(SHARED_MEMORY_BYTES, |it| it.bytes());
    let tmpfs = service.tmpfs.iter().map(|path| (path.as_str(), plan.limits.tmp.bytes()));
    let app = pod.add_app(App {
        service: service.name.as_str(),
        container: &container_name(service),
        image: &service.image,
        user: service.owner,
        resources: Resources {
            memory: limits.memory.bytes(),
            millicpus: (limits.cpus.count() * 1000.0).ceil() as u64,
        },
        processes: limits.pids.into(),
        secrets: secrets.clone(),
        is_owned: plan.one_off,
        volumes: &service.volumes,
        ways: ways(&service.volumes, service.files.iter().map(|file| &file.to).chain(&*NAME_FILES)),
        // The pod's own would be shared with every other container.
        tmpfs: tmpfs.chain([("/dev/shm", shared_memory)]).collect(),
    });
    let writable = service.volumes.iter().filter(|volume| !volume.read_only);
    let volumes = writable.map(|volume| volume.path.to_string()).collect();
    give_json(app, disk::VARIABLE, &Quota { bytes: plan.limits.disk.bytes(), volumes });
    let copies = VolumeKind::Files.one_of(&plan.name, &service.name);
    for (index, file) in service.files.iter().enumerate() {
        mount(app, (DATA, &format!("{copies}/{index}")), file.to.as_str(), false);
    }
    // The pod's own are for `egress`, which asks the cluster's DNS.
    for name in ["hosts", "resolv.conf"] {
        mount(app, (NAMES, name), &format!("/etc/{name}"), false);
    }
    if plan.has_egress() {
        mount(app, (CONTROL, ""), CONTROL_DIR, false);
    }
}

fn container_name(service: &PlannedService) -> String {
    let name = service.name.as_str();
    if is_dns_label(name) && !name.starts_with("paddock-") {
        name.to_owned()
    } else {
        format!("paddock-app-{}", service.index)
    }
}

fn hosts(Launch { plan, placement }: &Launch) -> String {
    let mut lines = vec![
        "127.0.0.1 localhost".to_owned(),
        "::1 localhost ip6-localhost ip6-loopback".to_owned(),
    ];
    let network = placement.internal.values().next();
    lines.extend(network.map(|it| {
        format!("{} {}", it.egress_address(), plan::egress_names(&plan.forwards).join(" "))
    }));
    for service in &plan.services {
        let address =
            network.map_or(std::net::Ipv4Addr::LOCALHOST, |it| it.service_address(service));
        let names = [service.name.as_str()]
            .into_iter()
            .chain(service.hostname.as_ref().map(ServiceName::as_str));
        let names = names
            .chain(service.aliases.iter().map(String::as_str))
            .filter(|it| !it.contains(|c: char| c.is_whitespace() || c == '#'));
        lines.push(format!("{address} {}", Vec::from_iter(names).join(" ")));
    }
    // The name of a pod with several services.
    lines.push("127.0.0.1 paddock\n".to_owned());
    lines.join("\n")
}

fn resolver(Launch { placement, .. }: &Launch) -> String {
    let sink = placement
        .internal
        .values()
        .next()
        .map_or(std::net::Ipv4Addr::LOCALHOST, |it| it.egress_address());
    format!("nameserver {sink}\nsearch .\n")
}
