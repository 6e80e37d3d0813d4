//! For `verify`: holds `docker inspect` against the plan, and starts the canaries.

mod answers;
mod protections;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{
    CanarySite, Duplex, Faults, InspectedApp, InspectedNetwork, InspectedPart, InspectedRuntime,
    Inspection, Inspector, Lent, PlannedMount,
};
use bollard::query_parameters::ListVolumesOptions;
use model::Owner;
use model::plan::{EGRESS, HOST_FORWARD, Launch, Plan, PlannedService, VolumeKind, Wiring};
use model::spec::{MountPath, ServiceName};
use serde::Deserialize;
use wire::layout::{CONTROL_DIR, FORWARD_DIR, STATE_DIR};

use self::answers::{ContainerAnswer, NetworkAnswer};
use self::volumes::{ANONYMOUS, PlainVolumes};
use crate::engine::Engine;
use crate::labels;
use crate::own_images::OwnImage;
use crate::placement::{DEFAULT_BRIDGE, DockerPlacement, Network};

#[async_trait]
impl Inspector for Engine {
    async fn inspect(&self, launch: &Launch) -> Result<Inspection> {
        let (plan, placed) = (&launch.plan, DockerPlacement::of(launch)?);
        let options = ListVolumesOptions { filters: labels::filter_for(&plan.name) };
        let volumes = self.docker.list_volumes(Some(options)).await?.volumes.unwrap_or_default();
        let runtime = match &plan.runtime {
            Some(name) => name.as_str(),
            None => self.info().await?.default_runtime.as_deref().unwrap_or_default(),
        };
        let expected =
            Expected { launch, placed, runtime, plain_volumes: PlainVolumes::among(volumes, plan) };

        let mut apps = Vec::new();
        for service in &plan.services {
            apps.push(expected.app(service, container(self, plan, service.name.as_str()).await?));
        }
        let (mut ours, mut published_ports) = (BTreeMap::new(), Faults::default());
        if plan.has_egress() {
            let egress = container(self, plan, EGRESS).await?;
            published_ports = expected.published_ports(&egress);
            ours.insert(EGRESS, expected.part(EGRESS, egress));
        }
        if plan.forwards_to_host() {
            ours.insert(
                HOST_FORWARD,
                expected.part(HOST_FORWARD, container(self, plan, HOST_FORWARD).await?),
            );
        }
        let mut networks = Vec::new();
        for (name, network) in &expected.placed.internal {
            let answer = self.docker.inspect_network(&network.name, None).await;
            let answer = answer.with_context(|| format!("cannot inspect {}", network.name))?;
            networks.push(expected.network(
                name,
                network,
                NetworkAnswer::deserialize(&serde_json::to_value(answer)?)?,
            ));
        }
        Ok(Inspection { apps, ours, networks, pod: None, published_ports })
    }

    async fn start_canary(&self, launch: &Launch, site: CanarySite) -> Result<Lent<Duplex>> {
        let placed = DockerPlacement::of(launch)?;
        let uplink = match site {
            CanarySite::Host => None,
            CanarySite::Door => anyhow::bail!("only a pod has a door"),
            CanarySite::Uplink => Some(uplink(launch, &placed).context("there is no uplink")?),
        };
        let helpers = OwnImage::Helper.helpers(self, &launch.plan.name).await?;
        let canary = helpers.canary(uplink);
        Ok(self.lend(self.run_attached(&canary, true).await?, canary.container_name))
    }
}

fn uplink<'a>(launch: &Launch, placed: &'a DockerPlacement) -> Option<&'a str> {
    let own = placed.uplink.as_ref().map(|network| network.name.as_str());
    own.or((launch.placement.wiring == Wiring::Loopback).then_some(DEFAULT_BRIDGE))
}

async fn container(engine: &Engine, plan: &Plan, service: &str) -> Result<ContainerAnswer> {
    let name = plan.name.resource(service);
    let answer = engine.docker.inspect_container(&name, None).await;
    let answer = answer.with_context(|| format!("cannot inspect {name}"))?;
    Ok(ContainerAnswer::parse(serde_json::to_value(answer)?)?)
}

struct Expected<'a> {
    launch: &'a Launch,
    placed: DockerPlacement,
    runtime: &'a str,
    plain_volumes: PlainVolumes,
}

impl Expected<'_> {
    fn app(&self, service: &PlannedService, answer: ContainerAnswer) -> InspectedApp {
        let plan = &self.launch.plan;
        let control = plan
            .has_egress()
            .then(|| PlannedMount::new(VolumeKind::Control.of(&plan.name), CONTROL_DIR, false));
        let volumes = service.volumes.iter().map(|it| {
            let source = if plan.one_off { ANONYMOUS } else { &it.volume };
            PlannedMount::new(source, &it.path, !it.read_only)
        });
        let folders = service
            .host_mounts
            .iter()
            .map(|it| PlannedMount::new(it.from.display(), &it.to, false));
        let copies = self.placed.bound_files(service).into_iter();
        let copies = copies.map(|(source, path)| PlannedMount::new(source, path, false));
        let planned_mounts = volumes.chain(folders).chain(copies).chain(control).collect();
        let tmpfs = service.tmpfs.iter().map(MountPath::as_str).collect();

        let (host, user) = (&answer.host_config, &answer.config.user);
        let network = &host.network_mode;
        let attachments = if self.launch.has_bridges() {
            protections::networks(&answer, self.placed.networks_of(service).map(|it| &*it.name))
        } else {
            protections::no_network(&answer)
        };
        let env = answer.config.env.iter().filter_map(|entry| entry.split_once('='));
        let cpus = service.running.limits(plan.limits).cpus;
        InspectedApp {
            is_running: answer.is_running(),
            has_finished: answer.has_finished(),
            env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            user: Faults::default().require(
                *user == service.owner.to_string(),
                format!("the engine has user {user:?}"),
            ),
            capabilities: protections::capabilities(host),
            no_new_privileges: protections::no_new_privileges(host),
            seccomp: protections::profiles(host),
            namespaces: protections::namespaces(host).require(
                network != "host" && !network.starts_with("container:"),
                format!("its network is {network}"),
            ),
            limits: protections::limits(host).require(
                host.nano_cpus <= (cpus.count() * 1e9).round() as i64,
                format!("the engine allows more than {cpus} CPUs"),
            ),
            restart: protections::no_restart(host),
            read_only_root: Faults::default().require(
                host.readonly_rootfs || service.writable_root,
                "the engine leaves it writable",
            ),
            mounts: protections::mounts(&answer, &planned_mounts, &tmpfs, &self.plain_volumes),
            networks: attachments.require(
                !host.publish_all_ports && host.port_bindings.is_empty(),
                "it publishes ports of its own",
            ),
            runtime: InspectedRuntime {
                name: host.runtime.clone(),
                is_gvisor: self.placed.is_under_gvisor(),
                faults: Faults::default().require(
                    host.runtime == self.runtime,
                    format!("the engine runs it under {}, not {}", host.runtime, self.runtime),
                ),
            },
            planned_mounts,
            shown: answer.whole,
        }
    }

    fn part(&self, service: &str, answer: ContainerAnswer) -> InspectedPart {
        let (plan, is_egress) = (&self.launch.plan, service == EGRESS);
        let volumes = [
            (VolumeKind::Control, CONTROL_DIR, Some(is_egress)),
            (VolumeKind::State, STATE_DIR, is_egress.then_some(true)),
            (VolumeKind::Forward, FORWARD_DIR, plan.forwards_to_host().then_some(true)),
        ];
        let mounts = volumes.into_iter().filter_map(|(kind, path, writable)| {
            Some(PlannedMount::new(kind.of(&plan.name), path, writable?))
        });
        let (host, user) = (&answer.host_config, &answer.config.user);
        let mut hardening = Faults::default()
            .require(answer.is_running(), "it is not running")
            .require(*user == Owner::PADDOCK.to_string(), format!("its user is {user:?}"))
            .require(host.readonly_rootfs, "its root is writable")
            .and(protections::capabilities(host))
            .and(protections::no_new_privileges(host))
            .and(protections::profiles(host))
            .and(protections::namespaces(host))
            .and(protections::limits(host))
            .and(protections::no_restart(host))
            .and(protections::mounts(
                &answer,
                &mounts.collect(),
                &BTreeSet::new(),
                &self.plain_volumes,
            ));
        if is_egress {
            let forwarding = host.sysctls.get("net.ipv4.ip_forward");
            let internal = self.placed.internal.values().map(|it| &*it.name);
            hardening = hardening
                .and(protections::networks(
                    &answer,
                    internal.chain(uplink(self.launch, &self.placed)),
                ))
                .require(
                    forwarding.is_some_and(|setting| setting == "0"),
                    "it may forward packets",
                );
        }
        InspectedPart { shown: answer.whole, hardening }
    }

    fn network(
        &self,
        name: &ServiceName,
        network: &Network,
        answer: NetworkAnswer,
    ) -> InspectedNetwork {
        let plan = &self.launch.plan;
        let members = plan.services.iter().filter(|service| service.networks.contains(name));
        let members = members.map(|service| service.name.as_str()).chain([EGRESS]);
        let members: BTreeSet<_> = members.map(|service| plan.name.resource(service)).collect();
        let attached = answer.containers.values().map(|member| &member.name);
        let faults = Faults::default()
            .require(answer.internal, format!("{} is not internal", network.name))
            .forbid("also attached", attached.filter(|name| !members.contains(*name)));
        InspectedNetwork { subnet: network.subnet, host_interface: network.bridge.clone(), faults }
    }

    fn published_ports(&self, egress: &ContainerAnswer) -> Faults {
        let planned = self
            .launch
            .published()
            .map(|(port, host)| format!("127.0.0.1:{host} to {}/tcp", port.relay));
        let (planned, mut actual): (BTreeSet<_>, _) = (planned.collect(), BTreeSet::new());
        for (relay, bindings) in &egress.network_settings.ports {
            let bindings = bindings.iter().flatten();
            actual.extend(bindings.map(|it| format!("{}:{} to {relay}", it.host_ip, it.host_port)));
        }
        Faults::default()
            .forbid("not planned", actual.difference(&planned))
            .forbid("missing", planned.difference(&actual))
    }
}
