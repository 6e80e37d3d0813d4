//! What an instance will consist of: a pure function of its spec and of facts about its images.
//!
//! Nothing here knows Docker, so another renderer can start from the same plan.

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

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wire::layout::{FIRST_RELAY_PORT, WORKSPACE_DIR};

pub(crate) use self::environment::{PROXY_VARIABLES, egress_names, proxy_host, replaced_proxies};
pub(crate) use self::facts::{Defaults, ImageFacts, Survey};
pub(crate) use self::nesting::{Nested, TICKET};
pub(crate) use self::placement::{Launch, Network, Placement};
pub(crate) use self::storage::{Volume, VolumeKind, VolumeMount};
use crate::engine::labels::{self, Labels};
use crate::owner::Owner;
use crate::spec::{
    self, Condition, FileCopy, Forward, Healthcheck, HostMount, InstanceName, Limits, MountPath,
    ServiceName, Spec, Text, VariableName,
};

/// The service name of the sidecar that reaches the host's own ports.
pub(crate) const HOST_FORWARD: &str = "host-forward";
const MAX_PORTS: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) name: InstanceName,
    /// It serves one client and keeps nothing.
    pub(crate) one_off: bool,
    pub(crate) limits: Limits,
    /// Each comes after those that it depends on.
    pub(crate) services: Vec<Service>,
    pub(crate) volumes: Vec<Volume>,
    /// The internal networks. With none there is no `egress` either.
    pub(crate) networks: BTreeSet<ServiceName>,
    pub(crate) ports: Vec<Port>,
    pub(crate) forwards: BTreeMap<ServiceName, Forward>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Service {
    pub(crate) name: ServiceName,
    /// Its place among the spec's services, which fixes its address.
    pub(crate) index: u32,
    /// The prepared image's ID.
    pub(crate) image: String,
    /// The image as the user named it.
    pub(crate) image_name: String,
    pub(crate) owner: Owner,
    /// Empty means that it idles until the deadline.
    pub(crate) argv: Vec<Text>,
    pub(crate) working_dir: String,
    pub(crate) stop_signal: Option<String>,
    /// All of the environment but `pass_env` and what `credentials` issues.
    pub(crate) env: BTreeMap<String, Text>,
    /// Those of `pass_env` that are for other services.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) not_passed: BTreeSet<VariableName>,
    pub(crate) volumes: Vec<VolumeMount>,
    pub(crate) tmpfs: BTreeSet<MountPath>,
    pub(crate) host_mounts: Vec<HostMount>,
    pub(crate) files: Vec<FileCopy>,
    pub(crate) networks: BTreeSet<ServiceName>,
    #[serde(default)]
    pub(crate) offline: bool,
    /// Its home is `/root`.
    #[serde(default)]
    pub(crate) lives_in_root: bool,
    pub(crate) aliases: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<ServiceName>,
    pub(crate) depends_on: BTreeMap<ServiceName, Condition>,
    pub(crate) healthcheck: Option<Healthcheck>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) service: ServiceName,
    pub(crate) app: u16,
    /// Where it arrives in `egress`.
    pub(crate) relay: u16,
    pub(crate) preferred: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Instance,
    OneOff,
}

impl Plan {
    /// `images` holds the facts for each of the spec's services, in their order.
    pub(crate) fn new(
        name: &InstanceName,
        purpose: Purpose,
        spec: &Spec,
        images: &[ImageFacts],
    ) -> Result<Self> {
        let one_off = purpose == Purpose::OneOff;
        let connected = !one_off || !spec.hosts().is_empty() || !spec.forwards.is_empty();
        let mut plan = Self {
            name: name.clone(),
            one_off,
            limits: spec.limits,
            services: Vec::new(),
            volumes: Vec::new(),
            networks: BTreeSet::new(),
            ports: Vec::new(),
            forwards: spec.forwards.clone(),
        };
        for (index, (wanted, image)) in (0..).zip(spec.services.iter().zip(images)) {
            let mut service = Service::new(index, wanted, image);
            if spec.workspace.is_some() && (one_off || service.working_dir == "/") {
                service.working_dir = WORKSPACE_DIR.to_owned();
            }
            service.not_passed = passing::kept_from(spec, wanted);
            let its_spec = Spec { pass_env: &spec.pass_env - &service.not_passed, ..spec.clone() };
            service.env = environment::of(&its_spec, wanted, image, connected);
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

    pub(crate) fn has_egress(&self) -> bool {
        !self.networks.is_empty()
    }

    pub(crate) fn service(&self, name: &ServiceName) -> Option<&Service> {
        self.services.iter().find(|service| service.name == *name)
    }

    pub(crate) fn has_volume(&self, name: &str) -> bool {
        self.volumes.iter().any(|volume| volume.name == name)
    }

    pub(crate) fn mounts_of<'a>(
        &'a self,
        volume: &'a str,
    ) -> impl Iterator<Item = (&'a Service, &'a VolumeMount)> {
        let all =
            self.services.iter().flat_map(|it| it.volumes.iter().map(move |mount| (it, mount)));
        all.filter(move |(_, mount)| mount.volume == volume)
    }

    /// The ports of the engine's host that are forwarded.
    pub(crate) fn host_forwards(&self) -> Vec<u16> {
        let to_host = self.forwards.values().filter(|forward| forward.host.is_none());
        to_host.map(|forward| forward.port).collect()
    }

    /// The labels of one of its resources.
    pub(crate) fn labels(&self, more: &[(&str, &str)]) -> Labels {
        let mut all = labels::of(&self.name, more);
        // Set either way, or a container would inherit it from its image.
        all.insert(labels::ONE_OFF.to_owned(), self.one_off.to_string());
        all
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
            self.ports.push(Port { service: service.name.clone(), app, relay, preferred });
        }
        Ok(())
    }
}

impl Service {
    fn new(index: u32, wanted: &spec::Service, image: &ImageFacts) -> Self {
        let defaults = &image.defaults;
        let texts = |words: &[String]| words.iter().map(Text::from).collect::<Vec<_>>();
        let own_command = if wanted.entrypoint.is_some() { &[][..] } else { &defaults.command };
        let mut argv = wanted.entrypoint.clone().unwrap_or_else(|| texts(&defaults.entrypoint));
        argv.extend(wanted.command.clone().unwrap_or_else(|| texts(own_command)));
        let working_dir = wanted.working_dir.as_ref().or(defaults.working_dir.as_ref());
        let healthcheck = wanted.healthcheck.as_ref().or(defaults.healthcheck.as_ref());
        Self {
            name: wanted.name.clone(),
            index,
            image: image.prepared.clone(),
            image_name: wanted.image.to_string(),
            owner: image.survey.owner,
            argv,
            working_dir: working_dir.cloned().unwrap_or_else(|| "/".to_owned()),
            stop_signal: wanted.stop_signal.clone().or(defaults.stop_signal.clone()),
            env: BTreeMap::new(),
            not_passed: BTreeSet::new(),
            volumes: Vec::new(),
            tmpfs: BTreeSet::new(),
            host_mounts: Vec::new(),
            files: Vec::new(),
            networks: BTreeSet::new(),
            offline: wanted.offline,
            lives_in_root: image.survey.home() == MountPath::roots_home(),
            aliases: wanted.aliases.clone(),
            hostname: wanted.hostname.clone(),
            depends_on: wanted.depends_on.clone(),
            healthcheck: healthcheck.filter(|check| !check.argv.is_empty()).cloned(),
        }
    }
}
