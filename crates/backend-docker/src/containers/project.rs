//! Renders a placed plan as a Compose project.

use std::collections::BTreeMap;

use anyhow::Result;
use model::plan::{self, EGRESS, HOST_FORWARD, Launch, PlannedService, Subnet, VolumeKind, Wiring};
use model::spec::{ServiceName, Text};
use serde_json::{Value, json};
use wire::disk::{self, Quota};
use wire::layout::{CONTROL_DIR, FORWARD_DIR, STATE_DIR};

use super::service::{Attachment, ContainerSpec, Mount, MountKind};
use super::template;
use crate::labels;
use crate::placement::{DEFAULT_BRIDGE, DockerPlacement, Network};

/// Networks and volumes are `external`: `manage` makes them, so Compose can never recreate them.
#[derive(Debug, Clone)]
pub(crate) struct ComposeProject {
    pub(crate) services: BTreeMap<String, ContainerSpec>,
}

/// Compose copies these from the Docker client's own settings, passwords and all, unless set.
const CLIENT_PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY"];

impl ComposeProject {
    pub(crate) fn new(launch: &Launch, placed: &DockerPlacement) -> Self {
        let apps = launch.plan.services.iter();
        let mut services: BTreeMap<_, _> =
            apps.map(|service| (service.name.to_string(), app(launch, placed, service))).collect();
        if launch.plan.has_egress() {
            services.insert(EGRESS.to_owned(), egress(launch, placed));
        }
        if launch.plan.forwards_to_host() {
            services.insert(HOST_FORWARD.to_owned(), host_forward(launch, placed));
        }
        Self { services }
    }

    pub(crate) fn to_json(&self) -> Result<String> {
        let external = |name: &String| (name.clone(), json!({"external": true, "name": name}));
        let containers = || self.services.values();
        let mounts = containers().flat_map(|container| &container.volumes);
        let volumes =
            mounts.filter(|mount| mount.kind == MountKind::Volume).flat_map(|m| &m.source);
        let networks = containers().flat_map(|container| container.networks.keys());
        let file = json!({
            "services": self.services,
            "volumes": volumes.map(external).collect::<BTreeMap<_, Value>>(),
            "networks": networks.map(external).collect::<BTreeMap<_, Value>>(),
        });
        Ok(serde_json::to_string_pretty(&file)?)
    }
}

fn app(launch: &Launch, placed: &DockerPlacement, service: &PlannedService) -> ContainerSpec {
    let plan = &launch.plan;
    let mut container =
        named(template::base("app"), launch, labels::APP, service.name.as_str(), "init");
    container.image = service.image.clone();
    container.labels.insert(labels::IMAGE.to_owned(), service.image_name.clone());
    container.hostname = service.hostname.as_ref().map(ToString::to_string);
    container.user = service.owner.to_string();
    let writable = service.volumes.iter().filter(|volume| !volume.read_only);
    let layer = service.writable_root.then(|| disk::LAYER.to_owned());
    let volumes = writable.map(|volume| volume.path.to_string()).chain(layer).collect();
    container.read_only &= !service.writable_root;
    let quota = json!(Quota { bytes: plan.limits.disk.bytes(), volumes }).to_string();
    let mut env = service.env.clone();
    env.insert(disk::VARIABLE.to_owned(), Text::from(&quota));
    container.environment = environment(&env);
    let limits = service.running.limits(plan.limits);
    container = container.with_memory(limits.memory.bytes().cast_signed());
    container.cpus = limits.cpus.count();
    container.pids_limit = limits.pids.into();
    let shared_memory = service.running.shared_memory(plan.limits);
    container.shm_size = shared_memory.map(|size| size.bytes().cast_signed());
    container.volumes = mounts(launch, placed, service);

    let (size, uid, gid) = (plan.limits.tmp.bytes(), service.owner.uid, service.owner.gid);
    let options = format!("rw,exec,nosuid,nodev,size={size},uid={uid},gid={gid}");
    for path in &service.tmpfs {
        let mode = if path.as_str() == "/tmp" { "1777" } else { "755" };
        container.tmpfs.push(format!("{path}:{options},mode={mode}"));
    }
    container.command.extend(service.movable_tmpfs().map(ToString::to_string));

    for network in placed.networks_of(service) {
        let ipv4_address = network.subnet.service_address(service);
        let aliases = service.aliases.iter().cloned().collect();
        container.networks.insert(network.name.clone(), Attachment { ipv4_address, aliases });
        container.dns = vec![network.subnet.egress_address().to_string()];
    }
    container.network_disabled = launch.placement.wiring == Wiring::Loopback;
    container.network_mode = container.networks.is_empty().then(|| "none".to_owned());
    container.under(placed.runtime.as_ref())
}

/// The texts of the [name files](wire::lending::NAME_FILES) of an app with no network.
fn name_files(subnet: Subnet, service: &PlannedService) -> [String; 2] {
    let names = service.hostname.iter().chain([&service.name]).map(ServiceName::as_str);
    let names = Vec::from_iter(names.chain(service.aliases.iter().map(String::as_str))).join(" ");
    let (own, egress) = (subnet.service_address(service), subnet.egress_address());
    let loopback = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback";
    [format!("{loopback}\n{own}\t{names}\n{egress}\t{EGRESS}\n"), format!("nameserver {egress}\n")]
}

/// What `docker exec` should see. The app's own environment comes with its release.
fn environment(env: &BTreeMap<String, Text>) -> Vec<String> {
    let spellings =
        CLIENT_PROXY_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]);
    let mut values: BTreeMap<String, &str> = spellings.map(|name| (name, "")).collect();
    values.extend(env.iter().filter_map(|(name, text)| Some((name.clone(), text.literal()?))));
    values.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn mounts(launch: &Launch, placed: &DockerPlacement, service: &PlannedService) -> Vec<Mount> {
    let Launch { plan, placement } = launch;
    let mut mounts = Vec::new();
    for planned in &service.volumes {
        let mut mount = Mount::volume(&planned.volume, planned.path.as_str());
        mount.read_only = planned.read_only;
        mount.source.take_if(|_| plan.one_off);
        let is_filled = placement.filled.contains(&planned.volume);
        mounts.push(if is_filled { mount.without_copy() } else { mount });
    }
    if plan.has_egress() {
        mounts.push(read_only(launch, VolumeKind::Control, CONTROL_DIR));
    }
    for host in &service.host_mounts {
        mounts.push(template::read_only_bind(host.from.display().to_string(), host.to.as_str()));
    }
    for (source, target) in placed.bound_files(service) {
        // Inside its own folder, the engine refuses any propagation but the one it would choose.
        mounts.push(Mount { bind: None, ..template::read_only_bind(source, target) });
    }
    mounts
}

fn egress(launch: &Launch, placed: &DockerPlacement) -> ContainerSpec {
    let plan = &launch.plan;
    let mut container =
        named(template::base("egress"), launch, labels::EGRESS_ROLE, EGRESS, "instance");
    container.image = placed.egress_image.clone();
    container.volumes.push(Mount::volume(&VolumeKind::State.of(&plan.name), STATE_DIR));
    container.volumes.push(Mount::volume(&VolumeKind::Control.of(&plan.name), CONTROL_DIR));
    if plan.forwards_to_host() {
        container.volumes.push(Mount::volume(&VolumeKind::Forward.of(&plan.name), FORWARD_DIR));
    }
    let attach = |network: &Network, aliases| {
        (
            network.name.clone(),
            Attachment { ipv4_address: network.subnet.egress_address(), aliases },
        )
    };
    let internal =
        placed.internal.values().map(|network| attach(network, plan::egress_names(&plan.forwards)));
    let uplink = placed.uplink.iter().map(|network| attach(network, Vec::new()));
    container.networks = internal.chain(uplink).collect();
    if launch.placement.wiring == Wiring::Loopback {
        container.network_mode = placed.uplink.is_none().then(|| DEFAULT_BRIDGE.to_owned());
        let app = &plan.services[0];
        let files = launch.placement.subnets_of(app).take(1).flat_map(|it| name_files(it, app));
        container.command.extend(["--borrow".to_owned()].into_iter().chain(files));
    }
    for (port, host_port) in launch.published() {
        container.ports.push(format!("127.0.0.1:{host_port}:{}", port.relay));
    }
    container
}

fn host_forward(launch: &Launch, placed: &DockerPlacement) -> ContainerSpec {
    let job = HOST_FORWARD;
    let mut container = named(template::host_forward(), launch, labels::EGRESS_ROLE, job, job);
    container.image = placed.egress_image.clone();
    container.command.extend(launch.plan.host_forwards().iter().map(ToString::to_string));
    container.volumes = vec![
        read_only(launch, VolumeKind::Control, CONTROL_DIR),
        Mount::volume(&VolumeKind::Forward.of(&launch.plan.name), FORWARD_DIR),
    ];
    container
}

fn named(
    template: ContainerSpec,
    launch: &Launch,
    role: &str,
    service: &str,
    mode: &str,
) -> ContainerSpec {
    let deadline = launch.placement.deadline.to_string();
    let labels = [(labels::ROLE, role), (labels::SERVICE, service), (labels::DEADLINE, &deadline)];
    ContainerSpec {
        container_name: launch.plan.name.resource(service),
        labels: labels::of_plan(&launch.plan, &labels),
        environment: environment(&BTreeMap::new()),
        command: vec![mode.to_owned(), "--until".to_owned(), deadline],
        ..template
    }
}

fn read_only(launch: &Launch, kind: VolumeKind, path: &str) -> Mount {
    Mount { read_only: true, ..Mount::volume(&kind.of(&launch.plan.name), path).without_copy() }
}
