//! What an instance will consist of: a pure function of its spec and of facts about its images.
//!
//! Every back end starts from the same plan.

mod environment;
mod facts;
mod nesting;
mod order;
mod passing;
mod placement;
mod reuse;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wire::layout::{FIRST_RELAY_PORT, TEMP_DIR, WORKSPACE_DIR};

pub use self::environment::{
    PROXY_VARIABLES, egress_names, is_in_stack, proxy_host, replaced_proxies,
};
pub use self::facts::{ImageDefaults, ImageFacts, ImageLayout};
pub use self::nesting::{NAME_FILES, NestedMount};
pub use self::placement::{Launch, Placement, Subnet, Wiring};
pub use self::storage::{PlannedVolume, VolumeKind, VolumeMount};
use crate::Owner;
use crate::spec::{
    self, Condition, FileCopy, Forward, Healthcheck, HostMount, InstanceName, Limits, MountPath,
    RunOptions, RuntimeName, ServiceName, Spec, Text, VariableName,
};

/// The service name of the proxy.
pub const EGRESS: &str = wire::layout::PROXY_HOST;
/// The service name of the sidecar that reaches the host's own ports.
pub const HOST_FORWARD: &str = "host-forward";
/// The host's ports for `manage ui`, which no app gets unless the user names one. A page that was once
/// served on a port can leave a service worker in the browser, which sees all that is served there later.
/// They lie above the kernel's ephemeral range.
pub const PAGE_PORTS: Range<u16> = 61_700..61_800;
const MAX_PORTS: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub name: InstanceName,
    /// It serves one client and keeps nothing.
    pub one_off: bool,
    /// Its services come from a Compose file, and their supervisors are told how to run them.
    #[serde(default)]
    pub is_stack: bool,
    pub limits: Limits,
    /// That of every service. `None` is the platform's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<RuntimeName>,
    /// Each comes after those that it depends on.
    pub services: Vec<PlannedService>,
    pub volumes: Vec<PlannedVolume>,
    /// The internal networks. With none there is no `egress` either.
    pub networks: BTreeSet<ServiceName>,
    pub ports: Vec<PublishedPort>,
    pub forwards: BTreeMap<ServiceName, Forward>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PlannedService {
    pub name: ServiceName,
    /// Its place among the spec's services, which fixes its address.
    pub index: u32,
    /// The prepared image's ID.
    pub image: String,
    /// The image as the user named it.
    pub image_name: String,
    pub owner: Owner,
    /// The image or the settings ask for root, and `owner` stands in.
    #[serde(default)]
    pub expects_root: bool,
    /// Empty means that it idles until the deadline.
    pub argv: Vec<Text>,
    pub working_dir: String,
    pub stop_signal: Option<String>,
    /// All of the environment but `pass_env` and what `credentials` issues.
    pub env: BTreeMap<String, Text>,
    /// Those of `pass_env` that are for other services.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub not_passed: BTreeSet<VariableName>,
    pub volumes: Vec<VolumeMount>,
    pub tmpfs: BTreeSet<MountPath>,
    /// It has a throwaway layer over its whole image.
    #[serde(default)]
    pub writable_root: bool,
    pub host_mounts: Vec<HostMount>,
    pub files: Vec<FileCopy>,
    pub networks: BTreeSet<ServiceName>,
    #[serde(default)]
    pub offline: bool,
    /// Its home is `/root`.
    #[serde(default)]
    pub lives_in_root: bool,
    pub aliases: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hostname: Option<ServiceName>,
    pub depends_on: BTreeMap<ServiceName, Condition>,
    pub healthcheck: Option<Healthcheck>,
    #[serde(default, skip_serializing_if = "RunOptions::is_default")]
    pub running: RunOptions,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PublishedPort {
    pub service: ServiceName,
    pub app: u16,
    /// Where it arrives in `egress`.
    pub relay: u16,
    pub preferred: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Instance,
    OneOff,
    /// It has `egress` even with no host, so that some can be granted later.
    OneOffWithProxy,
}

impl Plan {
    /// `images` holds the facts for each of the spec's services, in their order.
    pub fn new(
        name: &InstanceName,
        purpose: Purpose,
        spec: &Spec,
        images: &[ImageFacts],
    ) -> Result<Self> {
        let one_off = purpose != Purpose::Instance;
        let connected = purpose != Purpose::OneOff
            || spec.ask
            || !spec.hosts().is_empty()
            || !spec.forwards.is_empty();
        let mut plan = Self {
            name: name.clone(),
            one_off,
            is_stack: !one_off && spec.services.iter().any(is_of_a_stack),
            limits: spec.limits,
            runtime: spec.runtime.clone(),
            services: Vec::new(),
            volumes: Vec::new(),
            networks: BTreeSet::new(),
            ports: Vec::new(),
            forwards: spec.forwards.clone(),
        };
        for (index, (wanted, image)) in (0..).zip(spec.services.iter().zip(images)) {
            // As an engine would choose one, but known here, so that `NO_PROXY` can name it.
            let unique = || default_hostname(name, &wanted.name).parse();
            let hostname = wanted.hostname.clone().map_or_else(unique, Ok)?;
            let mut service = PlannedService::new(index, hostname.clone(), wanted, image);
            if spec.workspace.is_some() && (one_off || service.working_dir == "/") {
                service.working_dir = WORKSPACE_DIR.to_owned();
            }
            let has_no_app = wanted.entrypoint.is_some() && service.argv.is_empty();
            if has_no_app && wanted.working_dir.is_none() && service.working_dir == "/" {
                // Commands expect to write where they start.
                service.working_dir = image.layout.home().to_string();
            }
            service.not_passed = passing::kept_from(spec, wanted);
            let its_spec = Spec { pass_env: &spec.pass_env - &service.not_passed, ..spec.clone() };
            service.env = environment::of(&its_spec, wanted, &hostname, image, connected);
            let is_passed = its_spec.pass_env.iter().any(|name| name.as_str() == "TMPDIR");
            if (one_off || has_no_app) && !is_passed {
                // Its `/tmp` is small, and each start empties this folder.
                service.env.entry("TMPDIR".to_owned()).or_insert_with(|| TEMP_DIR.into());
            }
            storage::assign(&mut plan, &mut service, spec, wanted, image)?;
            if one_off {
                service.argv.clear();
            } else {
                plan.publish(spec, wanted, image)?;
            }
            if connected {
                service.networks = wanted.networks.clone();
                plan.networks.extend(wanted.networks.iter().cloned());
            }
            plan.services.push(service);
        }
        storage::add_our_own(&mut plan);
        plan.services = order::by_dependency(plan.services)?;
        Ok(plan)
    }

    pub fn is_single_app(&self) -> bool {
        !self.is_stack && self.services.len() == 1
    }

    /// Those that the settings state.
    pub fn own_hostnames(&self) -> impl Iterator<Item = &ServiceName> {
        self.services.iter().filter_map(|service| {
            service
                .hostname
                .as_ref()
                .filter(|it| it.as_str() != default_hostname(&self.name, &service.name))
        })
    }

    pub fn has_egress(&self) -> bool {
        !self.networks.is_empty()
    }

    pub fn service(&self, name: &ServiceName) -> Option<&PlannedService> {
        self.services.iter().find(|service| service.name == *name)
    }

    pub fn has_volume(&self, name: &str) -> bool {
        self.volumes.iter().any(|volume| volume.name == name)
    }

    pub fn mounts_of<'a>(
        &'a self,
        volume: &'a str,
    ) -> impl Iterator<Item = (&'a PlannedService, &'a VolumeMount)> {
        let all =
            self.services.iter().flat_map(|it| it.volumes.iter().map(move |mount| (it, mount)));
        all.filter(move |(_, mount)| mount.volume == volume)
    }

    /// The ports of the engine's host that are forwarded.
    pub fn host_forwards(&self) -> Vec<u16> {
        let to_host = self.forwards.values().filter(|forward| forward.host.is_none());
        to_host.map(|forward| forward.port).collect()
    }

    pub fn forwards_to_host(&self) -> bool {
        !self.host_forwards().is_empty()
    }

    fn publish(&mut self, spec: &Spec, service: &spec::Service, image: &ImageFacts) -> Result<()> {
        // Under another command, the port that an image exposes may well have no listener.
        let trusts_image = service.command.is_none() || spec.host_port.is_some();
        let exposed = match image.defaults.exposed[..] {
            [app] if trusts_image => vec![spec::Port { app, preferred: None }],
            _ => Vec::new(),
        };
        for spec::Port { app, preferred } in service.ports.clone().unwrap_or(exposed) {
            ensure!(
                self.ports.len() < MAX_PORTS,
                "an instance publishes at most {MAX_PORTS} ports"
            );
            let relay = FIRST_RELAY_PORT + self.ports.len() as u16;
            self.ports.push(PublishedPort { service: service.name.clone(), app, relay, preferred });
        }
        Ok(())
    }
}

fn default_hostname(instance: &InstanceName, service: &ServiceName) -> String {
    facts::digest(&instance.resource(service))
}

/// Whether it has what only a Compose file can give.
fn is_of_a_stack(service: &spec::Service) -> bool {
    service.name != ServiceName::app()
        || service.healthcheck.is_some()
        || !service.running.is_default()
}

impl PlannedService {
    fn new(index: u32, hostname: ServiceName, wanted: &spec::Service, image: &ImageFacts) -> Self {
        let defaults = &image.defaults;
        let texts = |words: &[String]| words.iter().map(Text::from).collect::<Vec<_>>();
        let own_command = if wanted.entrypoint.is_some() { &[][..] } else { &defaults.command };
        let mut argv = wanted.entrypoint.clone().unwrap_or_else(|| texts(&defaults.entrypoint));
        argv.extend(wanted.command.clone().unwrap_or_else(|| texts(own_command)));
        let working_dir = wanted.working_dir.as_ref().or(defaults.working_dir.as_ref());
        let [own_check, images_check] =
            [&wanted.healthcheck, &defaults.healthcheck].map(|it| it.clone().unwrap_or_default());
        Self {
            name: wanted.name.clone(),
            index,
            image: image.prepared.clone(),
            image_name: wanted.image.to_string(),
            owner: image.layout.owner,
            expects_root: image.layout.expects_root,
            argv,
            working_dir: working_dir.cloned().unwrap_or_else(|| "/".to_owned()),
            stop_signal: wanted.stop_signal.clone().or(defaults.stop_signal.clone()),
            env: BTreeMap::new(),
            not_passed: BTreeSet::new(),
            volumes: Vec::new(),
            tmpfs: BTreeSet::new(),
            writable_root: wanted.writable_root,
            host_mounts: Vec::new(),
            files: Vec::new(),
            networks: BTreeSet::new(),
            offline: wanted.offline,
            lives_in_root: image.layout.home() == MountPath::roots_home(),
            aliases: wanted.aliases.clone(),
            hostname: Some(hostname),
            depends_on: wanted.depends_on.clone(),
            healthcheck: Some(own_check.over(images_check)).filter(|it| !it.words().is_empty()),
            running: wanted.running.clone(),
        }
    }
}
