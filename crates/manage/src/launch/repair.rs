//! `manage start` on an instance that runs: it mends what is down and replaces changed keys.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use backend::{Container, Snapshot};
use config::Variables;
use config::settings::{self, Grants, StartRequest};
use model::plan::HOST_FORWARD;
use model::spec::{InstanceName, Span, Spec, VariableName};
use report::{Hint, events};

use super::sequence::{Occasion, Sequence};
use super::values::LaunchValues;
use crate::instance::{Examination, Instance, Stored};

/// `wanted` is what the request would give an instance that did not run.
pub(crate) async fn repair(
    instance: &Instance,
    stored: &Stored,
    wanted: &Spec,
    request: &StartRequest,
    wait: Option<Span>,
) -> Result<()> {
    let (name, Stored { record, hosts, .. }) = (&instance.name, stored);
    let plan = &record.launch()?.plan;
    let found = instance.examine().await?;
    let mut problems = found.problems.clone();
    let sidecar = plan.forwards_to_host().then_some(HOST_FORWARD);
    let planned: BTreeSet<_> =
        plan.services.iter().map(|it| it.name.as_str()).chain(sidecar).collect();
    let missing = planned.into_iter().filter(|service| instance.member(service).is_none());
    problems.extend(missing.map(|service| format!("{service} is missing")));
    let crashing = crashing(instance, &found);
    problems.extend(crashing.containers.iter().map(|app| format!("{} keeps exiting", app.service)));
    if problems.is_empty() {
        events::note(format!("{name} is already running"));
        found.ailments().for_each(|(_, ailment)| events::warn(ailment));
    } else {
        events::note(format!("Repairing {name}: {}", problems.join("; ")));
    }
    let mut withheld = Vec::from_iter(record.spec.given_secrets.iter().cloned());
    let given = request.flags.program.as_ref().map(|program| &program.grants);
    withheld.retain(|key| !given.is_some_and(|grants| grants.has_key(key)));
    tell_if_kept(name, wanted, &record.spec, &withheld, request)?;
    let has_keys = !record.spec.secrets.is_empty() || record.spec.upstream_proxy.is_some();
    if problems.is_empty() && !has_keys {
        return Ok(());
    }
    if let Some(key) = withheld.first() {
        if problems.is_empty() && !given.is_some_and(Grants::has_keys) {
            return Ok(());
        }
        return Err(anyhow!("a program gave {name} its key {key}, which is not stored")
            .hint("give all of its keys again, or stop it and start it without them"));
    }

    let deadline = instance.deadline().context("its deadline is unknown")?;
    let variables = if request.no_config {
        Variables::default()
    } else {
        settings::variables_of(&record.source)?
    };
    let values = match LaunchValues::gather(record, name, deadline, &variables) {
        // A key that is given and not installed must fail, or its owner would think that it was.
        Err(error) if problems.is_empty() && lacks_its_keys(&record.spec, &variables) => {
            events::warn(format!("it keeps the keys that it has, since {error:#}"));
            return Ok(());
        }
        gathered => gathered?,
    };
    if problems.is_empty() {
        return instance.control().await?.ask(&values.provision(record, hosts)?).await.map(drop);
    }

    if !crashing.containers.is_empty() {
        instance.backend.halt(&crashing).await?;
    }
    let (occasion, record) = (Occasion::Repair { wait }, record.clone());
    let mut sequence = Sequence { instance, occasion, record, values, hosts, has_released: false };
    sequence.run(plan, std::future::pending()).await.map(drop)
}

/// A running instance takes no new settings. Nobody may be reading a program's warnings.
fn tell_if_kept(
    name: &InstanceName,
    wanted: &Spec,
    has: &Spec,
    withheld: &[VariableName],
    request: &StartRequest,
) -> Result<()> {
    if let Some(runtime) = wanted.runtime.as_ref().filter(|_| wanted.runtime != has.runtime) {
        return Err(anyhow!("{name} is running, and not under {runtime}")
            .hint(format!("`manage stop {name}` first")));
    }
    let mut has = has.clone();
    withheld.iter().for_each(|key| has.drop_secret(key));
    let Spec { env_file, compose_files, .. } = has.clone();
    let updates = request.agent.as_ref().is_some_and(|agent| agent.update);
    if (Spec { env_file, compose_files, ..wanted.clone() }) == has && !request.reset && !updates {
        return Ok(());
    }
    if request.flags.program.is_some() {
        return Err(anyhow!("{name} is running with other settings").hint(format!(
            "Sandbox({:?}) connects to it as it is; stop it to apply these",
            name.as_str()
        )));
    }
    events::warn(format!(
        "it keeps the settings that it has; `manage stop {name}` first to apply others"
    ));
    Ok(())
}

/// The apps that fail again and again. Their containers hold the old copies of their files.
fn crashing(instance: &Instance, found: &Examination) -> Snapshot {
    let is_crashing = |app: &&Container| {
        let restarts = found.statuses.get(&app.service).and_then(|status| status.restarts);
        restarts.is_some_and(|it| it.is_looping && it.count > 1 && it.last_exit_code != 0)
    };
    let containers = instance.apps().filter(is_crashing).cloned().collect();
    Snapshot { containers, ..Snapshot::empty(&instance.name) }
}

fn lacks_its_keys(spec: &Spec, variables: &Variables) -> bool {
    let is_unset = |name: &VariableName| variables.key(spec, name).is_none();
    spec.outside_keys().any(is_unset) && spec.secrets.keys().all(is_unset)
}
