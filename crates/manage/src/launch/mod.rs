//! Bringing an instance up. `start`, `repair` and `one_off` each decide what to launch, and
//! `sequence` launches it.

mod copies;
mod diagnosis;
mod one_off;
mod progress;
mod readiness;
mod repair;
mod rollout;
mod sequence;
mod start;
mod supervision;
mod values;

use anyhow::Result;
use backend::{ImageOptions, SharedBackend};
use config::settings::MergedSettings;
use model::spec::{BuildNetwork, Spec};

pub(crate) use self::one_off::{OneOff, OneOffTemplate, WarmOneOff};
pub(crate) use self::readiness::tell_of_waiting_hosts;
#[cfg(test)]
pub(crate) use self::repair::repair;
pub(crate) use self::start::start;
use self::values::upstream_proxy;

/// The spec with the real paths of its mounts, and limits that the back end takes. Folders can
/// change between starts, so they are judged at each one.
async fn fit(backend: &SharedBackend, mut spec: Spec) -> Result<Spec> {
    for index in 0..spec.mounts.len() {
        backend.require_host_folders()?;
        spec.mounts[index].from = workspace::mounts::check(&spec.mounts[index].from, &spec)?;
    }
    backend.fit(spec).await
}

fn image_options(settings: &MergedSettings) -> Result<ImageOptions> {
    let upstream_proxy = upstream_proxy(&settings.spec, &settings.variables)?;
    // A stack could name any registry's image as a service's, so that adds nothing to its reach.
    let pulls_any_base = settings.is_stack() && settings.spec.build_network == BuildNetwork::Public;
    Ok(ImageOptions { upstream_proxy, pulls_any_base, ..ImageOptions::default() })
}
