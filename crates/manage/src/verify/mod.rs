//! Shows that a running instance is as closed as its plan says.
//!
//! `gather` collects evidence from the engine, from the kernel inside each app and from two
//! canaries. `checks` judges it, and touches nothing.

mod checks;
mod declared;
mod evidence;
mod gather;
mod probes;
mod report;
mod trial;

use anyhow::Result;

pub(crate) use self::report::Report;
use crate::instance::Instance;
use self::trial::Trial;

/// With `online`, the app also shakes hands with each listed host.
pub(crate) async fn run(instance: &Instance, online: bool) -> Result<Report> {
    if !instance.apps().any(|app| app.running) {
        return Err(instance.not_running());
    }
    let record = instance.record().await?;
    let trial = Trial::prepare(&instance.engine, record.launch()?).await?;
    let evidence = gather::evidence(instance, &record, &trial, online).await;
    trial.end().await?;
    Ok(Report::new(&instance.name, checks::judge(&evidence?)))
}
