//! A workspace's changes, and the pull of just those.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backend::SharedBackend;
use model::spec::{InstanceName, ServiceName};
use report::Hint;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use workspace::Review;

use super::looks::{Busy, Seen};
use crate::instance::Instance;

/// The app can make its git wait without end, and other commands may be waiting for us.
const PATIENCE: Duration = Duration::from_secs(120);
/// A helper that is given up between its creation and its start would stay.
const HELPER_TIME: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReviewQuery {
    of: Seen,
    /// `None` is any, and one that runs if there is one.
    service: Option<ServiceName>,
}

#[derive(Serialize)]
pub(super) struct Work {
    folder: String,
    service: ServiceName,
    services: Vec<ServiceName>,
    review: Review,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PullRequest {
    name: InstanceName,
    service: ServiceName,
    /// One held file, in place of all that a pull brings unasked.
    path: Option<PathBuf>,
    digest: String,
}

#[derive(Serialize)]
pub(super) struct Pulled {
    is_complete: bool,
    lines: Vec<String>,
}

/// `None` where there is no workspace to pull from.
pub(super) async fn of(
    backend: &SharedBackend,
    ReviewQuery { of, service }: ReviewQuery,
    left: &CancellationToken,
) -> Result<Option<Work>> {
    let instance = of.look_into(backend, service.as_ref()).await?;
    if instance.is_one_off() {
        return Ok(None);
    }
    let record = instance.record().await?;
    let Some(folder) = record.spec.workspace else { return Ok(None) };
    let services = Vec::from_iter(record.layouts.into_keys());
    let usual = services.iter().min_by_key(|service| !instance.is_running(Some(service)));
    let service = service.or(usual.cloned()).context("it has no service")?;

    let review = instance.open_pull(Some(&service), &[]).await?.pull.review();
    let grace = if instance.is_running(Some(&service)) { Duration::ZERO } else { HELPER_TIME };
    let review = tokio::select! {
        review = review => review?,
        () = async { left.cancelled().await; sleep(grace).await } => bail!("the page has left"),
        () = async { instance.in_the_way.cancelled().await; sleep(grace).await } => bail!(Busy),
        () = sleep(PATIENCE) => {
            let waits = format!("`manage pull {} --dry-run` waits longer", instance.name);
            return Err(anyhow!("the comparison took over {} s", PATIENCE.as_secs()).hint(waits));
        }
    };
    Ok(Some(Work { folder: folder.display().to_string(), service, services, review }))
}

pub(super) async fn pull(backend: &SharedBackend, request: PullRequest) -> Result<Pulled> {
    let (instance, _lock) = Instance::lock(backend, &request.name).await?;
    let instance = instance.existing()?;
    let opened = instance.open_pull(Some(&request.service), request.path.as_slice()).await?;
    let changes = instance.apply_pull(opened, Some(&request.digest)).await?;
    let lines = [changes.lines(), changes.whereabouts()].concat();
    Ok(Pulled { is_complete: changes.is_complete(), lines })
}
