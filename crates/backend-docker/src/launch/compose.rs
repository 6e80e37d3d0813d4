//! Has Compose start an instance, and goes into each container as soon as it runs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use backend::{HeadStart, Unreleased};
use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use model::plan::{Plan, PlannedService};
use tokio::sync::watch;

use super::{channels, gate};
use crate::containers::ComposeProject;
use crate::engine::{ComposeUp, Engine};
use crate::labels;
use crate::placement::DockerPlacement;
use crate::volumes::nested;

const START: &str = "--detach";

pub(super) async fn head_start(engine: &Engine, plan: &Plan) -> Result<HeadStart> {
    Ok(Some(Box::new(first_run(engine, plan).await?)))
}

pub(super) async fn start(
    engine: &Engine,
    plan: &Plan,
    placed: &DockerPlacement,
    project: &ComposeProject,
    head_start: HeadStart,
) -> Result<Unreleased> {
    let mut compose = match head_start {
        Some(begun) => *begun.downcast().ok().context("the head start is another back end's")?,
        None => first_run(engine, plan).await?,
    };
    let all = Vec::from_iter(&plan.services);
    if is_checked_before_its_start(plan) {
        let next = engine.compose_up(&plan.name, START).await?;
        std::mem::replace(&mut compose, next).run(project).await?;
        nested::check(engine, &plan.name, &all).await?;
    }
    // Compose 1.29 joins a container to its further networks only as it starts it.
    let up = gate::while_open(engine, plan, &all, compose.run(project));

    // The events only save time. When Compose has ended, so has each wait.
    let (announce, started) = watch::channel(BTreeSet::new());
    let up = async move {
        tokio::select! {
            outcome = up => outcome,
            never = announce_starts(engine, plan, &announce) => match never {},
        }
    };
    let has_started = |service: String| {
        let mut started = started.clone();
        async move { drop(started.wait_for(|all| all.contains(&service)).await) }
    };
    let services = plan.services.iter().map(|it| it.name.clone()).collect();
    let (up, opened) =
        tokio::join!(up, channels::open(engine, plan, placed, services, has_started));
    up.and(opened)
}

/// The engine fills new volumes as it creates the containers, so the check comes after that.
fn is_checked_before_its_start(plan: &Plan) -> bool {
    plan.services.iter().any(PlannedService::needs_start_gate)
}

async fn first_run(engine: &Engine, plan: &Plan) -> Result<ComposeUp> {
    let how = if is_checked_before_its_start(plan) { "--no-start" } else { START };
    engine.compose_up(&plan.name, how).await
}

async fn announce_starts(
    engine: &Engine,
    plan: &Plan,
    started: &watch::Sender<BTreeSet<String>>,
) -> std::convert::Infallible {
    let mut filters = labels::filter_for(&plan.name);
    filters.get_or_insert_default().insert("event".to_owned(), vec!["start".to_owned()]);
    let mut events = engine.docker.events(Some(EventsOptions { filters, ..Default::default() }));
    while let Some(Ok(event)) = events.next().await {
        let name = event.actor.and_then(|actor| actor.attributes?.remove("name"));
        let service = name.as_ref().and_then(|it| it.strip_prefix(&plan.name.resource("")));
        started.send_modify(|all| all.extend(service.map(String::from)));
    }
    std::future::pending().await
}
