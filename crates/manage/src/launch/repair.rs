//! `manage start` on an instance that runs: it mends what is down and replaces changed keys.
//! The deadline stays as it is.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use config::Variables;
use config::settings::Settings;
use futures_util::future::try_join_all;
use model::plan::{Launch, Service};
use model::record::Record;
use model::spec::{Spec, VariableName};
use report::{Hint, events};
use workspace::{mounts, self};

use crate::compose::{Container, Project};
use crate::engine::{Lifetime, labels};
use crate::instance::{Instance, Stored};
use super::ports::{Reserved, self};
use super::readiness::Readiness;
use super::release::Values;
use super::{Options, nested, networks, ticket};

/// The containers that a repair makes do not have this label.
const COMPOSE_PROJECT: &str = "com.docker.compose.project";

/// Whether the record describes these very containers. After a start that was killed it does not.
pub(crate) fn is_recorded(instance: &Instance, stored: &Stored) -> bool {
    stored.record.launch.as_ref().is_some_and(|launch| {
        let deadline = launch.placement.deadline.to_string();
        instance.members().all(|member| member.label(labels::DEADLINE) == deadline)
    })
}

pub(super) async fn repair(
    instance: &Instance,
    stored: &Stored,
    wanted: &Settings,
    options: &Options,
) -> Result<()> {
    let (name, record) = (&instance.name, &stored.record);
    let mut problems = instance.problems().await?;
    let missing = missing(instance, record.launch()?).into_keys();
    let missing = missing.filter(|service| service != labels::EGRESS);
    problems.extend(missing.map(|service| format!("{service} is missing")));

    if problems.is_empty() {
        events::note(format!("{name} is already running"));
    } else {
        events::note(format!("Repairing {name}: {}", problems.join("; ")));
    }
    let env_file = record.spec.env_file.clone();
    if (Spec { env_file, ..wanted.spec.clone() }) != record.spec || options.request.reset {
        events::warn(format!(
            "it keeps the settings that it has; `manage stop {name}` first to apply others"
        ));
    }
    let has_keys = !record.spec.secrets.is_empty() || record.spec.upstream_proxy.is_some();
    if problems.is_empty() && !has_keys {
        return Ok(());
    }

    let deadline = instance.deadline().context("its deadline is unknown")?;
    let variables =
        if options.request.no_config { Variables::default() } else { record.source.variables()? };
    let values = match Values::gather(record, name, deadline, &variables) {
        // A key that is given and not installed must fail, or its owner would think that it was.
        Err(error) if problems.is_empty() && lacks_its_keys(&record.spec, &variables) => {
            events::warn(format!("it keeps the keys that it has, since {error:#}"));
            return Ok(());
        }
        gathered => gathered?,
    };

    let mut record = record.clone();
    if !problems.is_empty() {
        let mut refused = Vec::new();
        loop {
            let _reserved = place_ports(&instance.refresh().await?, &mut record, &refused).await?;
            let launch = record.launch()?;
            let outcome = restart(&instance.refresh().await?, &record.spec, launch).await;
            if !ports::note_refusal(&outcome, &launch.placement.host_ports, &mut refused) {
                break outcome?;
            }
        }
    }
    let (record, launch) = (&record, record.launch()?);
    let instance = &instance.refresh().await?;
    instance.control().await?.ask(&values.provision(record, &stored.hosts)?).await?;
    if problems.is_empty() {
        return Ok(());
    }
    let mut sessions = BTreeMap::new();
    for service in &launch.plan.services {
        if instance.app(Some(&service.name))?.running {
            sessions.insert(service.name.clone(), instance.session(Some(&service.name)).await?);
        }
    }
    workspace::fill(instance, record, &sessions, |_| false).await?;
    Readiness { instance, launch, values: &values, sessions }.release_and_wait(options.wait).await
}

fn lacks_its_keys(spec: &Spec, variables: &Variables) -> bool {
    let is_unset = |name: &VariableName| variables.get(name.as_str()).is_none();
    spec.outside_keys().any(is_unset) && spec.secrets.keys().all(is_unset)
}

/// While `egress` was down, something may have taken its ports. Those of a container cannot
/// change, so it is then removed, to be made anew.
async fn place_ports(
    instance: &Instance,
    record: &mut Record,
    refused: &[u16],
) -> Result<Option<Reserved>> {
    let Some(launch) = &mut record.launch else { return Ok(None) };
    // An earlier repair may have moved them, and been killed before it recorded that.
    if let Some(egress) = instance.egress().filter(|egress| egress.running) {
        launch.placement.host_ports.clone_from(&egress.host_ports);
        return Ok(None);
    }
    let (engine, chosen) = (&instance.engine, record.spec.host_port);
    let reserved = ports::reserve(engine, &launch.plan, chosen, Some(launch), refused).await?;
    let has_moved = reserved.ports != launch.placement.host_ports;
    if let Some(egress) = instance.egress()
        && (has_moved || egress.label(COMPOSE_PROJECT).is_empty())
    {
        engine.remove(&egress.id).await?;
    }
    launch.placement.host_ports.clone_from(&reserved.ports);
    Ok(Some(reserved))
}

fn missing(instance: &Instance, launch: &Launch) -> BTreeMap<String, Container> {
    let mut planned = Project::new(launch).services;
    planned.retain(|service, _| instance.members().all(|member| member.service() != service));
    planned
}

/// Seals the network again, and starts every container that is down or missing.
async fn restart(instance: &Instance, spec: &Spec, launch: &Launch) -> Result<()> {
    let (engine, name) = (&instance.engine, &instance.name);
    networks::seal(engine, &launch.plan, &launch.placement).await?;
    for container in missing(instance, launch).values() {
        engine.create(container, Lifetime::UntilRemoved).await?;
    }
    let instance = instance.refresh().await?;
    let down: Vec<_> =
        instance.members().filter(|member| !member.running && !member.has_completed()).collect();
    let is_down =
        |service: &Service| down.iter().any(|member| member.service() == service.name.as_str());
    let (to_start, others): (Vec<_>, Vec<_>) =
        launch.plan.services.iter().cloned().partition(is_down);

    // A service that runs could plant a link in a shared volume just after the check.
    let is_shared = |volume: &String| {
        others.iter().flat_map(|other| &other.volumes).any(|mount| mount.volume == *volume)
    };
    let is_at_risk = |service: &&Service| {
        service.has_nested_mounts() && service.volumes.iter().any(|mount| is_shared(&mount.volume))
    };
    if let Some(service) = to_start.iter().find(is_at_risk) {
        return Err(anyhow!("{} cannot be started safely while the others run", service.name)
            .hint(format!("manage stop {name} && manage start {name}")));
    }
    for mount in to_start.iter().flat_map(|service| &service.host_mounts) {
        let from = &mount.from;
        ensure!(mounts::check(from, spec)? == *from, "{} has become a link", from.display());
    }
    nested::check(engine, name, &to_start).await?;
    let start = try_join_all(down.iter().map(|member| engine.start(&member.id)));
    ticket::admit(engine, &launch.plan, &to_start, start).await.map(drop)
}
