//! Shows that a running instance is as closed as its plan says.
//!
//! `gather` collects evidence from the back end, from the kernel inside each app and from two
//! canaries. `checks` judges it, and touches nothing.

mod announcer;
mod canaries;
mod checks;
mod cluster;
mod evidence;
mod findings;
mod gather;
mod interfaces;
mod probes;
mod trials;

use anyhow::{Result, anyhow, ensure};
use model::plan::VolumeKind;
use model::record::Record;
use report::Hint;

use self::canaries::Canaries;
pub(crate) use self::findings::VerifyReport;
use crate::instance::Instance;

/// With `online`, the app also shakes hands with each listed host.
pub(crate) async fn run(instance: &Instance, online: bool) -> Result<VerifyReport> {
    require_running(instance)?;
    if instance.is_one_off() && !instance.has_volume(VolumeKind::State) {
        return Err(anyhow!(
            "{} has no egress to keep its plan, so only the program that started it can verify it",
            instance.name
        )
        .hint("in Python, call `sandbox.verify()`; with `run` or `mcp`, allow a host"));
    }
    run_on(instance, &instance.record().await?, online).await
}

/// For whoever holds the record. `instance` gives the deadline, so it must have been looked up, with
/// its volumes, since that last moved.
pub(crate) async fn run_on(
    instance: &Instance,
    record: &Record,
    online: bool,
) -> Result<VerifyReport> {
    require_running(instance)?;
    let (name, launch) = (&instance.name, record.launch()?);
    ensure!(launch.plan.name == *name, "the record of {name} is that of {}", launch.plan.name);
    let canaries = Canaries::new(&instance.backend, launch)?;
    let evidence = gather::evidence(instance, record, &canaries, online).await;
    canaries.end().await?;
    Ok(VerifyReport::new(name, checks::judge(&evidence?)))
}

fn require_running(instance: &Instance) -> Result<()> {
    if instance.has_running_app() { Ok(()) } else { Err(instance.not_running()) }
}
