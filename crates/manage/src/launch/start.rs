//! `manage start`, and the clean-up if it fails.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow};
use backend::{BuildAudit, ImageOptions, SharedBackend};
use config::settings::{self, MergedSettings, StartRequest, grants};
use egress_policy::{HostChanges, Hostname};
use model::plan::{ImageFacts, Plan, PlannedVolume, Purpose, VolumeKind};
use model::record::Record;
use model::spec::{InstanceName, Span, Spec};
use report::{Hint, events, text};
use tokio_util::sync::CancellationToken;

use super::repair::repair;
use super::sequence::{FreshStart, Occasion, Sequence};
use super::values::LaunchValues;
use crate::data::{Earlier, Ledger};
use crate::instance::{Instance, Stored};
use crate::{backends, credentials, disk};

/// Returns once the app answers, which it has `wait` to do. After a failure, `interrupted` or a
/// `stop`, nothing of it runs. `interrupted` is first polled when there may be something to clean up.
pub(crate) async fn start(
    backend: &SharedBackend,
    name: &InstanceName,
    request: &StartRequest,
    wait: Option<Span>,
    interrupted: impl Future<Output = Error>,
) -> Result<Instance> {
    let started = async {
        let ((before, lock), ()) = tokio::try_join!(
            Instance::lock(backend, name),
            backend.require_protections(Purpose::Instance)
        )?;
        let stopped = CancellationToken::new();
        tokio::select! {
                    // Its state is large, and every caller would otherwise copy it about on the stack.
        started = Box::pin(start_locked(&before, request, wait, interrupted, &stopped)) => {
                        // A `stop` ends the containers at once, which may be noticed first.
                        started.map_err(|error| if stopped.is_cancelled() { was_stopped() } else { error })?;
                    }
                    Err(error) = lock.give_way_when_asked(&stopped) => return Err(error),
                }
        before.refresh().await
    };
    disk::blaming(backend, started).await
}

async fn start_locked(
    before: &Instance,
    request: &StartRequest,
    wait: Option<Span>,
    interrupted: impl Future<Output = Error>,
    stopped: &CancellationToken,
) -> Result<()> {
    let (backend, name) = (&before.backend, &before.name);
    disk::warn_if_short(backend).await;
    let is_alive = before.state(backend.now().await?).is_alive();
    let forgets = request.reset && before.has_volume(VolumeKind::State);
    let stored = match before.stored().await {
        // What is damaged may be the very thing that is to be forgotten.
        Err(_) if forgets && !is_alive => {
            before.forget_host_changes().await?;
            before.stored().await?
        }
        stored => stored?,
    };
    let (stored, record) = (stored.as_ref(), stored.as_ref().map(|it| &it.record));
    let settings = MergedSettings::for_instance(request, record, backends::READ_COMPOSE).await?;
    let is_new = |folder: &&Path| {
        request.flags.workspace.is_some()
            || record.is_none_or(|it| it.spec.workspace.as_deref() != Some(folder))
    };
    settings.spec.workspace.as_deref().filter(is_new).map(workspace::check).transpose()?;

    if let Some(stored) = stored.filter(|it| is_alive && before.is_described_by(&it.record)) {
        let repaired = repair(before, stored, &settings.spec, request, wait);
        return stopped.run_until_cancelled(repaired).await.ok_or_else(was_stopped)?;
    }
    let lacks_settings = record.is_some_and(|record| record.needs_settings);
    if lacks_settings && settings.is_stored && request.flags.image.is_none() {
        return Err(anyhow!("{name} was imported without its settings")
            .hint(format!("manage start {name} -f sandbox.yaml")));
    }
    let changes = stored.map(|stored| &stored.changes);
    let (forgotten, kept) = if forgets { (changes, None) } else { (None, changes) };
    let hosts =
        kept.cloned().unwrap_or_default().over(&settings.spec.hosts()).iter().cloned().collect();
    announce(before, stored, &settings, &hosts);
    if stored.is_some_and(|stored| stored.are_changes_derived) {
        before.change_stored(|_| {}).await?;
    }

    let interrupted = async {
        tokio::select! {
            reason = interrupted => reason,
            () = stopped.cancelled() => was_stopped(),
        }
    };
    let earlier = Earlier { instance: before, record };
    let reinstall = request.agent.as_ref().is_some_and(|agent| agent.update);
    let mut attempt = StartAttempt {
        earlier,
        settings,
        reinstall,
        build_audit: BuildAudit::default(),
        has_released: false,
    };
    let outcome = attempt.launch(&hosts, forgotten, wait, interrupted).await;
    if outcome.is_err()
        && let Err(error) = attempt.clean_up().await
    {
        events::warn(format!("cannot clean up ({error:#}); `manage stop {name}` tries again"));
    }
    // Last, or a build's output would bury them.
    attempt.settings.tell_of_changes();
    outcome
}

/// One try at starting an instance that is not running.
struct StartAttempt<'a> {
    earlier: Earlier<'a>,
    settings: MergedSettings,
    reinstall: bool,
    build_audit: BuildAudit,
    has_released: bool,
}

impl StartAttempt<'_> {
    async fn launch(
        &mut self,
        hosts: &BTreeSet<Hostname>,
        forgotten: Option<&HostChanges>,
        wait: Option<Span>,
        interrupted: impl Future<Output = Error>,
    ) -> Result<()> {
        let (earlier, instance) = (self.earlier, self.earlier.instance);
        let MergedSettings { spec, source, variables, .. } = &self.settings;
        // A missing key must not wait for a long build.
        if let Some(key) = spec.outside_keys().find(|key| variables.key(spec, key).is_none()) {
            variables.require(key)?;
        }
        let mut interrupted = std::pin::pin!(interrupted);
        let ((plan, images), ledger) = tokio::select! {
            biased;
            reason = &mut interrupted => return Err(reason),
            (planned, ledger) = async { tokio::join!(self.plan(), Ledger::read(instance)) } => (planned?, ledger?),
        };
        earlier.tell_of_gaps(&plan);

        let mut record = Record::of(spec, source);
        record.origins = Some(self.settings.origins());
        record.placeholders = credentials::placeholders(spec, variables);
        // Apps save their placeholders, in a git remote or a database, so these must not change.
        record.placeholders.extend(earlier.record.iter().flat_map(|it| it.placeholders.clone()));
        let deadline = instance.backend.now().await? + spec.ttl.seconds();
        let values = LaunchValues::gather(&record, &plan.name, deadline, variables)?;
        let start = FreshStart {
            earlier,
            images: &images,
            ledger,
            build_audit: &self.build_audit,
            forgotten,
            wait,
        };
        let occasion = Occasion::Start(start);
        let mut sequence =
            Sequence { instance, occasion, record, values, hosts, has_released: false };
        let outcome = sequence.run(&plan, interrupted).await.map(drop);
        self.has_released = sequence.has_released;
        let had_containers = sequence.record.launch.is_some();
        if outcome.is_err()
            && had_containers
            && instance.backend.now().await.is_ok_and(|now| now >= deadline)
        {
            return outcome.context("the ttl ran out while it started").hint("give a longer --ttl");
        }
        outcome
    }

    async fn plan(&self) -> Result<(Plan, Vec<ImageFacts>)> {
        let before = self.earlier.instance;
        let spec = super::fit(&before.backend, self.settings.spec.clone()).await?;
        let owners = spec.services.iter().filter_map(|service| {
            let home = before.volume(&PlannedVolume::home_of(&before.name, &service.name))?;
            Some((service.name.clone(), home.owner?))
        });
        let layouts = self.earlier.record.iter().flat_map(|record| &record.layouts);
        let options = ImageOptions {
            rebuild: self.settings.has_file,
            reinstall: self.reinstall,
            owners: owners.collect(),
            live_in_root: layouts.map(|(name, it)| (name.clone(), it.lives_in_root)).collect(),
            audit: self.build_audit.clone(),
            ..super::image_options(&self.settings)?
        };
        let images = before.backend.prepare_images(&before.name, &spec, &options).await?;
        let mut plan = Plan::new(&before.name, Purpose::Instance, &spec, &images)?;
        plan.is_stack |= self.settings.is_stack();
        plan.reuse(&self.earlier.volumes_by_last_use());
        if spec.host_port.is_some() && plan.ports.is_empty() {
            events::warn(
                "nothing is published, since the app's own port is not known; set `port` in sandbox.yaml",
            );
        }
        Ok((plan, images))
    }

    /// A first start leaves nothing, unless the app may have written data.
    async fn clean_up(&self) -> Result<()> {
        let now = self.earlier.instance.refresh().await?;
        if !self.has_released && !self.earlier.instance.exists() {
            return now.remove().await;
        }
        now.stop().await?;
        if self.earlier.record.is_some() {
            now.store_build_audit(&self.build_audit).await
        } else {
            Ok(())
        }
    }
}

fn announce(
    before: &Instance,
    stored: Option<&Stored>,
    settings: &MergedSettings,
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
