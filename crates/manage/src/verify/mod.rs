//! Shows that a running instance is as closed as its plan says.
//!
//! `gather` collects evidence from the back end, from the kernel inside each app and from two
//! canaries. `checks` judges it, and touches nothing.

mod announcer;
mod canaries;
mod checks;
mod evidence;
mod findings;
mod gather;
mod probes;
mod trials;

use anyhow::Result;

use self::canaries::Canaries;
pub(crate) use self::findings::VerifyReport;
use crate::instance::Instance;

/// With `online`, the app also shakes hands with each listed host.
pub(crate) async fn run(instance: &Instance, online: bool) -> Result<VerifyReport> {
    if !instance.apps().any(|app| app.running) {
        return Err(instance.not_running());
    }
    run_on(instance, &instance.record().await?, online).await
}

pub(crate) async fn run_on(
    instance: &Instance,
    record: &model::record::Record,
    online: bool,
) -> Result<VerifyReport> {
    let canaries = Canaries::new(&instance.backend, record.launch()?)?;
    let evidence = gather::evidence(instance, record, &canaries, online).await;
    canaries.end().await?;
    Ok(VerifyReport::new(&instance.name, checks::judge(&evidence?)))
}
