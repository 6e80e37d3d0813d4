//! Makes an instance's networks, volumes and containers.
//!
//! Compose creates an instance's containers. Those of a one-off go straight to the engine, since
//! Compose alone takes longer than `docker run`, and so do those that a running instance has lost.

mod attached;
mod channels;
mod compose;
mod gate;
mod gvisor;
mod loopback;
mod networks;
mod ports;
mod subnets;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use backend::{
    Container, HeadStart, Parts, PlacementRequest, Predecessor, Reservation, Snapshot, StartCheck,
    Unreleased, VolumeInfo,
};
use futures_util::future::{join_all, try_join_all};
use model::plan::{Launch, Placement, Plan, PlannedService, VolumeKind, Wiring};
use model::spec::ServiceName;
use report::Hint;

use crate::containers::ComposeProject;
use crate::engine::{Engine, Lifetime, errors};
use crate::listing;
use crate::own_images::OwnImage;
use crate::placement::DockerPlacement;
use crate::volumes::{named, nested};

/// The containers that Compose did not make lack this label.
const COMPOSE_PROJECT: &str = "com.docker.compose.project";

pub(crate) async fn place(
    engine: &Engine,
    plan: &Plan,
    request: PlacementRequest<'_>,
) -> Result<Reservation> {
    if let Predecessor::Running(launch) = request.predecessor {
        return place_again(engine, launch, request).await;
    }
    let head_start = if plan.one_off { None } else { compose::head_start(engine, plan).await? };
    let runtime = engine.runtime(plan.runtime.as_ref()).await?;
    let mut placed = DockerPlacement { runtime, ..DockerPlacement::default() };
    let (host_ports, locks) = ports::reserve(engine, plan, request).await?;
    let wanted: Vec<_> = plan.volumes.iter().map(|it| VolumeInfo::planned(plan, it)).collect();
    let volumes = join_all(wanted.iter().map(|it| named::create(engine, &plan.name, it)));
    let wired = async {
        if plan.has_egress() {
            placed.egress_image = OwnImage::Egress.ensure(engine).await?;
        }
        if loopback::suits(engine, plan, request).await? {
            if !loopback::may_share_an_uplink(engine, request).await? {
                networks::create(engine, plan, &BTreeSet::new(), &mut placed).await?;
            }
            return Ok(Placement::on_loopback(plan, Wiring::Loopback, request.deadline));
        }
        networks::create(engine, plan, &plan.networks, &mut placed).await?;
        anyhow::Ok(Placement {
            deadline: request.deadline,
            internal: placed.internal.iter().map(|(name, it)| (name.clone(), it.subnet)).collect(),
            uplink: placed.uplink.as_ref().map(|it| it.subnet),
            ..Placement::default()
        })
    };
    // Neither is cut short, or the engine would finish it behind the clean-up.
    let (volumes, wired) = tokio::join!(volumes, wired);
    let (volumes, wired) = (volumes.into_iter().collect::<Result<Vec<_>>>()?, wired?);
    let folder_of = |name| Some(volumes.iter().find(|it| it.name == name)?.mountpoint.clone());
    for service in &plan.services {
        let folder = folder_of(VolumeKind::Files.one_of(&plan.name, &service.name));
        placed.file_folders.extend(folder.map(|folder| (service.name.clone(), folder)));
    }
    if wired.wiring == Wiring::Loopback {
        placed.names_folder = folder_of(VolumeKind::Control.of(&plan.name));
    }
    gate::create_shut(engine, plan).await?;
    let placement = Placement { host_ports, backend: serde_json::to_value(placed)?, ..wired };
    Ok(Reservation { placement, locks, head_start })
}

/// While `egress` was down, something may have taken its ports. Those of a container cannot
/// change, so it is then removed, to be made anew.
async fn place_again(
    engine: &Engine,
    launch: &Launch,
    request: PlacementRequest<'_>,
) -> Result<Reservation> {
    let found = listing::one(engine, &launch.plan.name, Parts::Containers).await?;
    let (host_ports, locks) = match found.egress() {
        // An earlier repair may have moved them, and been killed before it recorded that.
        Some(egress) if egress.running => (egress.host_ports.clone(), Vec::new()),
        _ => ports::reserve(engine, &launch.plan, request).await?,
    };
    if let Some(egress) = found.egress().filter(|egress| !egress.running) {
        let config = errors::found(engine.docker.inspect_container(&egress.id, None).await)?;
        let labels = config.and_then(|it| it.config?.labels).unwrap_or_default();
        if host_ports != launch.placement.host_ports || !labels.contains_key(COMPOSE_PROJECT) {
            engine.remove_container(&egress.id).await?;
        }
    }
    let placement = Placement { host_ports, ..launch.placement.clone() };
    Ok(Reservation { placement, locks, head_start: None })
}

pub(crate) async fn ensure(
    engine: &Engine,
    launch: &Launch,
    head_start: HeadStart,
    may_start: StartCheck<'_>,
) -> Result<Unreleased> {
    let (plan, placed) = (&launch.plan, DockerPlacement::of(launch)?);
    let (project, seal) =
        (ComposeProject::new(launch, &placed), networks::seal(engine, plan, &placed));
    let naming_the_port = |error| errors::naming_the_port(error, &launch.placement.host_ports);
    if !plan.one_off {
        let found = listing::one(engine, &plan.name, Parts::Containers).await?;
        if found.members().next().is_some() {
            // Nothing cleans up after a repair, so one that cannot seal must start nothing.
            seal.await?;
            let running = start_what_is_down(engine, plan, &project, &found, may_start).await;
            let running = running.map_err(naming_the_port)?;
            return channels::open(engine, plan, &placed, running, |_| std::future::ready(()))
                .await;
        }
    }
    plan.services.iter().try_for_each(may_start)?;
    let start = async {
        if plan.one_off {
            return attached::start(engine, launch, &placed, project).await;
        }
        compose::start(engine, plan, &placed, &project, head_start).await.map_err(naming_the_port)
    };
    let (started, sealed) = tokio::join!(start, seal);
    started.and_then(|unreleased| sealed.map(|()| unreleased))
}

/// Returns the services that run.
async fn start_what_is_down(
    engine: &Engine,
    plan: &Plan,
    project: &ComposeProject,
    found: &Snapshot,
    may_start: StartCheck<'_>,
) -> Result<Vec<ServiceName>> {
    let name = &plan.name;
    let has_layer = |service: &str| {
        plan.services.iter().any(|it| it.writable_root && it.name.as_str() == service)
    };
    for (service, container) in &project.services {
        // In a throwaway layer, the app may have left links on the way to any mount.
        let used = found.member(service).filter(|it| it.is_down() && has_layer(service));
        if let Some(used) = used {
            engine.remove_container(&used.id).await?;
        }
        if used.is_some() || found.member(service).is_none() {
            engine.create(container, Lifetime::UntilRemoved).await?;
        }
    }
    let now = listing::one(engine, name, Parts::Containers).await?;
    let is_down = |service: &&PlannedService| {
        now.member(service.name.as_str()).is_some_and(Container::is_down)
    };
    let (to_start, others): (Vec<_>, Vec<_>) = plan.services.iter().partition(is_down);
    // A service that runs could plant a link in a shared volume just after the check.
    let is_shared = |volume: &str| {
        others.iter().flat_map(|other| &other.volumes).any(|mount| mount.volume == volume)
    };
    let is_at_risk = |service: &&&PlannedService| {
        service.nested_mounts().iter().any(|mount| is_shared(mount.volume))
    };
    if let Some(service) = to_start.iter().find(is_at_risk) {
        return Err(anyhow!("{} cannot be started safely while the others run", service.name)
            .hint(format!("manage stop {name} && manage start {name}")));
    }
    to_start.iter().copied().try_for_each(may_start)?;
    nested::check(engine, name, &to_start).await?;
    let start =
        try_join_all(now.members().filter(|it| it.is_down()).map(|it| engine.start(&it.id)));
    gate::while_open(engine, plan, &to_start, start).await?;
    let now = listing::one(engine, name, Parts::Containers).await?;
    now.apps().filter(|app| app.running).map(|app| app.service.parse()).collect()
}
