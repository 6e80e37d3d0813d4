//! Makes an instance's networks, volumes and containers.
//!
//! Compose creates an instance's containers. Those of a one-off go straight to the engine, since
//! Compose alone takes longer than `docker run`, and so do those that a running instance has lost.

mod gate;
mod gvisor;
mod networks;
mod ports;
mod subnets;

use std::collections::BTreeSet;

use anyhow::{Context, Error, Result, anyhow};
use backend::{
    Channels, Container, LogQuery, Parts, PlacementRequest, Predecessor, Reservation, Snapshot,
    StartCheck, Unreleased, VolumeInfo,
};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use model::plan::{Launch, Placement, Plan, PlannedService, VolumeKind, Wiring};
use model::spec::ServiceName;
use report::{Hint, text};
use session::Session;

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
    let runtime = engine.runtime(plan.runtime.as_ref()).await?;
    let mut placed = DockerPlacement { runtime, ..DockerPlacement::default() };
    if plan.has_egress() {
        placed.egress_image = OwnImage::Egress.ensure(engine).await?;
    }
    let (host_ports, locks) = ports::reserve(engine, plan, request).await?;
    let wanted: Vec<_> = plan.volumes.iter().map(|it| VolumeInfo::planned(plan, it)).collect();
    let volumes =
        try_join_all(wanted.iter().map(|it| named::create(engine, &plan.name, it))).await?;
    for service in &plan.services {
        let name = VolumeKind::Files.one_of(&plan.name, &service.name);
        if let Some(volume) = volumes.iter().find(|volume| volume.name == name) {
            placed.file_folders.insert(service.name.clone(), volume.mountpoint.clone());
        }
    }
    networks::create(engine, plan, &mut placed).await?;
    gate::create_shut(engine, plan).await?;
    let placement = Placement {
        deadline: request.deadline,
        wiring: Wiring::Bridges,
        internal: placed.internal.iter().map(|(name, it)| (name.clone(), it.subnet)).collect(),
        uplink: placed.uplink.as_ref().map(|it| it.subnet),
        host_ports,
        filled: BTreeSet::new(),
        backend: serde_json::to_value(placed)?,
    };
    Ok(Reservation { placement, locks })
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
    Ok(Reservation { placement: Placement { host_ports, ..launch.placement.clone() }, locks })
}

pub(crate) async fn ensure(
    engine: &Engine,
    launch: &Launch,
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
            return open_channels(engine, plan, &placed, running.map_err(naming_the_port)?).await;
        }
    }
    plan.services.iter().try_for_each(may_start)?;
    let start = async {
        if plan.one_off {
            return start_attached(engine, plan, &placed, project).await;
        }
        start_with_compose(engine, plan, &project).await.map_err(naming_the_port)?;
        let all = plan.services.iter().map(|it| it.name.clone()).collect();
        open_channels(engine, plan, &placed, all).await
    };
    let (started, sealed) = tokio::join!(start, seal);
    started.and_then(|unreleased| sealed.map(|()| unreleased))
}

async fn open_channels(
    engine: &Engine,
    plan: &Plan,
    placed: &DockerPlacement,
    running: Vec<ServiceName>,
) -> Result<Unreleased> {
    let sessions = running.into_iter().map(|service| async move {
        let opened = if placed.is_under_gvisor() {
            gvisor::open(engine, plan, &service).await
        } else {
            engine.open_session(&plan.name, service.as_str()).await
        };
        match opened {
            Ok(session) => Ok((service, session)),
            Err(error) => Err(with_last_words(engine, plan, &service, error).await),
        }
    });
    let (control, sessions) =
        tokio::try_join!(engine.open_control(&plan.name), try_join_all(sessions))?;
    Ok(Unreleased {
        control: Some(control),
        sessions: sessions.into_iter().collect(),
        attached: Vec::new(),
    })
}

/// A supervisor that refuses its container says why in its log.
async fn with_last_words(
    engine: &Engine,
    plan: &Plan,
    service: &ServiceName,
    error: Error,
) -> Error {
    let query = LogQuery { last_lines: Some(1), ..LogQuery::default() };
    let log = engine.output(&plan.name.resource(service), query).try_collect::<Vec<_>>().await;
    let log = String::from_utf8_lossy(&log.unwrap_or_default().concat()).into_owned();
    match log.strip_prefix("paddock: ") {
        Some(words) => anyhow!("{service} cannot start: {}", text::printable(words.trim_end())),
        None => error,
    }
}

async fn start_with_compose(engine: &Engine, plan: &Plan, project: &ComposeProject) -> Result<()> {
    let all = Vec::from_iter(&plan.services);
    if plan.services.iter().any(PlannedService::needs_start_gate) {
        // The engine fills new volumes as it creates the containers, so the check comes after that.
        engine.compose_up(project, "--no-start").await?;
        nested::check(engine, &plan.name, &all).await?;
    }
    // Compose 1.29 joins a container to its further networks only as it starts it.
    gate::while_open(engine, plan, &all, engine.compose_up(project, "--detach")).await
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

/// Each container ends with its stream to us.
async fn start_attached(
    engine: &Engine,
    plan: &Plan,
    placed: &DockerPlacement,
    project: ComposeProject,
) -> Result<Unreleased> {
    let (service, mut ours) = (&plan.services[0], project.services);
    let app = ours.remove(service.name.as_str()).context("the plan has no app")?.for_one_session();
    let session = async {
        let stdio = engine.run_attached(&app, true).await?;
        if placed.is_under_gvisor() {
            let relayed = gvisor::relayed_session(engine, plan, &service.name, stdio).await;
            return relayed.map(|(session, lifeline)| (session, Some(lifeline)));
        }
        Ok((Session::open(stdio.reader, stdio.writer).await?, None))
    };
    let egress = async {
        let mut attached = Vec::new();
        for mut container in ours.into_values() {
            container.command.insert(1, "--lifeline=-".to_owned());
            attached.push(engine.run_attached(&container, false).await?);
        }
        let control =
            if plan.has_egress() { Some(engine.open_control(&plan.name).await?) } else { None };
        anyhow::Ok((control, attached))
    };
    // Its volumes are new, so no app has left a link in them.
    let checked = [service];
    let (session, egress) = tokio::join!(gate::while_open(engine, plan, &checked, session), egress);
    let ((session, lifeline), (control, mut attached)) = (session?, egress?);
    attached.extend(lifeline);
    Ok(Unreleased { control, sessions: [(service.name.clone(), session)].into(), attached })
}
