//! `manage start` on an instance that runs: it mends what is down and replaces changed keys.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use config::Variables;
use config::settings::{self, StartRequest};
use model::plan::HOST_FORWARD;
use model::spec::{Span, Spec, VariableName};
use report::events;

use super::sequence::{Occasion, Sequence};
use super::values::LaunchValues;
use crate::instance::{Instance, Stored};

/// `wanted` is what the request would give an instance that did not run.
pub(crate) async fn repair(
    instance: &Instance,
    stored: &Stored,
    wanted: &Spec,
    request: &StartRequest,
    wait: Span,
) -> Result<()> {
    let (name, Stored { record, hosts, .. }) = (&instance.name, stored);
    let plan = &record.launch()?.plan;
    let mut problems = instance.problems().await?;
    let sidecar = plan.forwards_to_host().then_some(HOST_FORWARD);
    let planned: BTreeSet<_> =
        plan.services.iter().map(|it| it.name.as_str()).chain(sidecar).collect();
    let missing = planned.into_iter().filter(|service| instance.member(service).is_none());
    problems.extend(missing.map(|service| format!("{service} is missing")));
    if problems.is_empty() {
        events::note(format!("{name} is already running"));
    } else {
        events::note(format!("Repairing {name}: {}", problems.join("; ")));
    }
    let env_file = record.spec.env_file.clone();
    if (Spec { env_file, ..wanted.clone() }) != record.spec || request.reset {
        events::warn(format!(
            "it keeps the settings that it has; `manage stop {name}` first to apply others"
        ));
    }
    let has_keys = !record.spec.secrets.is_empty() || record.spec.upstream_proxy.is_some();
    if problems.is_empty() && !has_keys {
        return Ok(());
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

    let (occasion, record) = (Occasion::Repair { wait }, record.clone());
    let mut sequence = Sequence { instance, occasion, record, values, hosts, has_released: false };
    sequence.run(plan, std::future::pending()).await.map(drop)
}

fn lacks_its_keys(spec: &Spec, variables: &Variables) -> bool {
    let is_unset = |name: &VariableName| variables.get(name.as_str()).is_none();
    spec.outside_keys().any(is_unset) && spec.secrets.keys().all(is_unset)
}
