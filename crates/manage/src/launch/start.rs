//! `manage start`.

use std::collections::BTreeSet;

use anyhow::{Error, Result, anyhow};
use config::settings::{StartRequest, Settings, grants, self};
use egress_policy::{HostChanges, Hostname};
use host::signals;
use model::plan::VolumeKind;
use model::spec::{InstanceName, Span, Spec};
use report::{Hint, events, text};
use tokio_util::sync::CancellationToken;

use crate::compose::Compose;
use crate::engine::Engine;
use crate::instance::{Instance, Stored};
use super::attempt::Attempt;
use super::repair;

pub(crate) struct Options {
    pub(crate) request: StartRequest,
    pub(crate) wait: Span,
}

/// Returns once the app answers. After a failure, Ctrl-C or a `stop`, nothing of it runs.
pub(crate) async fn start(
    engine: &Engine,
    name: &InstanceName,
    options: &Options,
) -> Result<Instance> {
    let ((before, lock), compose) =
        tokio::try_join!(Instance::lock(engine, name), Compose::find())?;
    let stopped = CancellationToken::new();
    tokio::select! {
        started = start_locked(&before, compose, options, &stopped) => {
            // A `stop` ends the containers at once, which may be noticed first.
            started.map_err(|error| if stopped.is_cancelled() { was_stopped() } else { error })?;
        }
        Err(error) = lock.listen(|| stopped.cancel()) => return Err(error.into()),
    }
    before.refresh().await
}

async fn start_locked(
    before: &Instance,
    compose: Compose,
    options: &Options,
    stopped: &CancellationToken,
) -> Result<()> {
    let (Instance { engine, name, .. }, request) = (before, &options.request);
    engine.require_protections().await?;
    engine.warn_of_full_disk().await;
    let is_alive = before.state(engine.now().await?).is_alive();
    let forgets = request.reset && before.has_volume(VolumeKind::State);
    let stored = match before.stored().await {
        // What is damaged may be the very thing that is to be forgotten.
        Err(_) if forgets && !is_alive => {
            before.forget_host_changes().await?;
            before.stored().await?
        }
        stored => stored?,
    };
    let settings = Settings::for_instance(request, stored.as_ref().map(|it| &it.record)).await?;
    request.flags.workspace.as_deref().map(workspace::check).transpose()?;

    if let Some(stored) = stored.as_ref().filter(|it| is_alive && repair::is_recorded(before, it)) {
        let repaired = repair::repair(before, stored, &settings, options);
        return stopped.run_until_cancelled(repaired).await.ok_or_else(was_stopped)?;
    }
    let lacks_settings = stored.as_ref().is_some_and(|stored| stored.record.needs_settings);
    if lacks_settings && settings.is_stored && request.flags.image.is_none() {
        return Err(anyhow!("{name} was imported without its settings")
            .hint(format!("manage start {name} -f sandbox.yaml")));
    }

    let kept = stored.as_ref().filter(|_| !forgets);
    let changes = kept.map_or_else(HostChanges::default, |stored| stored.changes.clone());
    let hosts = changes.over(&settings.spec.hosts()).iter().cloned().collect();
    announce(before, stored.as_ref(), &settings, &hosts);
    if stored.as_ref().is_some_and(|stored| stored.are_changes_derived) {
        before.change_stored(|_| {}).await?;
    }

    let signalled = signals::stop_requested()?;
    let interrupted = async {
        tokio::select! {
            _ = signalled => anyhow!("interrupted"),
            () = stopped.cancelled() => was_stopped(),
        }
    };
    let forgotten = stored.as_ref().filter(|_| forgets).map(|stored| stored.changes.clone());
    let mut attempt = Attempt::new(before, stored, settings, hosts, compose);
    attempt.forgotten = forgotten;
    attempt.run(options.wait, interrupted).await
}

fn announce(
    before: &Instance,
    stored: Option<&Stored>,
    settings: &Settings,
    hosts: &BTreeSet<Hostname>,
) {
    let name = &before.name;
    events::note(format!("Starting {name} with:\n{}", grants::table(settings, hosts)));
    if let Some(stored) = stored {
        let in_force =
            |spec: &Spec, hosts: &BTreeSet<_>| Spec { egress: hosts.clone(), ..spec.clone() };
        let (old, new) =
            (in_force(&stored.record.spec, &stored.hosts), in_force(&settings.spec, hosts));
        let rows = settings::differences(&old, &new);
        if !rows.is_empty() {
            let rows = rows.into_iter().map(|[key, change]| [format!("  {key}"), change]);
            events::note(format!("This differs from last time:\n{}", text::table(rows)));
        }
    }
    if before.exists() {
        events::note(format!(
            "{name} has data from an earlier run, which it keeps; `manage rm {name}` would delete it"
        ));
    }
}

fn was_stopped() -> Error {
    anyhow!("it was stopped by another command")
}
