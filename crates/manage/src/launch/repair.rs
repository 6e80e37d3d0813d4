//! `manage start` on an instance that runs: it mends what is down and replaces changed keys.
//! The deadline stays as it is.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use super::readiness::Readiness;
use super::release::Values;
use super::{Options, networks};
use crate::compose::Project;
use crate::engine::{Lifetime, labels};
use crate::instance::{Instance, Stored};
use crate::settings::Settings;
use crate::spec::Spec;
use crate::{ui, workspace};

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
    let launch = record.launch()?;
    let mut problems = instance.problems().await?;
    let project = Project::new(launch);
    let is_missing =
        |service: &&String| instance.members().all(|member| member.service() != *service);
    let missing: Vec<_> = project.services.keys().filter(is_missing).cloned().collect();
    problems.extend(
        missing
            .iter()
            .filter(|service| *service != labels::EGRESS)
            .map(|service| format!("{service} is missing")),
    );

    if problems.is_empty() {
        ui::note(format!("{name} is already running"));
    } else {
        ui::note(format!("Repairing {name}: {}", problems.join("; ")));
    }
    if (Spec { env_file: record.spec.env_file.clone(), ..wanted.spec.clone() }) != record.spec {
        ui::warn(format!(
            "it keeps the settings that it has; `manage stop {name}` first to apply others"
        ));
    }
    let has_keys = !record.spec.secrets.is_empty() || record.spec.upstream_proxy.is_some();
    if problems.is_empty() && !has_keys {
        return Ok(());
    }

    let deadline = instance.deadline().context("its deadline is unknown")?;
    let variables = wanted.variables.clone();
    let variables =
        if options.request.no_config { variables } else { variables.or_those_of(&record.spec)? };
    let values = match Values::gather(record, name, deadline, &variables) {
        Err(error) if problems.is_empty() => {
            ui::warn(format!("it keeps the keys that it has, since {error:#}"));
            return Ok(());
        }
        gathered => gathered?,
    };

    let engine = &instance.engine;
    if !problems.is_empty() {
        networks::seal(engine, &launch.plan, &launch.placement).await?;
        super::nested::check(engine, &launch.plan).await?;
        for service in &missing {
            let container =
                engine.create(&project.services[service], Lifetime::UntilRemoved).await?;
            engine.start(&container).await?;
        }
        let down = instance.members().filter(|member| !member.running && !member.has_completed());
        try_join_all(down.map(|member| engine.start(&member.id))).await?;
    }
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
    workspace::fill(instance, &record.spec, &sessions, |_| false).await?;
    Readiness { instance, launch, values: &values, sessions }.release_and_wait(options.wait).await
}
