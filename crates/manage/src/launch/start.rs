//! `manage start`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail};
use egress_policy::Hostname;
use futures_util::future::try_join_all;

use super::readiness::Readiness;
use super::release::Values;
use super::{first_content, host, nested, networks, ports, repair, ticket, volumes};
use crate::compose::{Compose, Project};
use crate::engine::{Engine, labels};
use crate::error::Hint;
use crate::instance::{Control, Instance, Record, Stored, open_session};
use crate::plan::{Launch, Placement, Plan, Purpose, Service, Volume, VolumeKind};
use crate::settings::{Request, Settings, grants};
use crate::spec::{InstanceName, Span};
use crate::ui::{self, Progress};
use crate::{image, runtime, signals, workspace};

pub(crate) struct Options {
    pub(crate) request: Request,
    pub(crate) wait: Span,
}

/// Returns once the app answers. After a failure or Ctrl-C, no container or network is left.
pub(crate) async fn start(
    engine: &Engine,
    name: &InstanceName,
    options: &Options,
) -> Result<Instance> {
    let found = async {
        let (instance, lock) = Instance::lock(engine, name).await?;
        anyhow::Ok((instance.stored().await?, instance, lock))
    };
    let ((stored, before, _lock), compose) = tokio::try_join!(found, Compose::find())?;
    engine.require_protections().await?;
    let settings =
        Settings::for_instance(&options.request, stored.as_ref().map(|s| &s.record.spec)).await?;

    options.request.flags.workspace.as_deref().map(workspace::check).transpose()?;

    let is_alive = before.state(engine.now().await?).is_alive();
    if let Some(stored) =
        stored.as_ref().filter(|stored| is_alive && repair::is_recorded(&before, stored))
    {
        repair::repair(&before, stored, &settings, options).await?;
        return before.refresh().await;
    }
    if settings.is_stored && stored.as_ref().is_some_and(|stored| stored.record.needs_settings) {
        return Err(anyhow!("{name} was imported without its settings")
            .hint(format!("manage start {name} -f sandbox.yaml")));
    }

    let hosts = hosts_in_force(&settings, stored.as_ref(), &options.request);
    ui::note(format!("Starting {name} with:\n{}", grants::table(&settings, &hosts)));
    if before.exists() {
        ui::note(format!(
            "{name} has data from an earlier run, which it keeps; `manage rm {name}` would delete it"
        ));
    }
    let mut attempt =
        Attempt { before: &before, stored, settings, hosts, compose, released: false };
    let outcome = attempt.run(options.wait).await;
    if outcome.is_err() {
        let cleaned = async { attempt.clean_up(&before.refresh().await?).await };
        if let Err(error) = cleaned.await {
            ui::warn(format!("cannot clean up ({error:#}); `manage stop {name}` tries again"));
        }
    }
    outcome?;
    before.refresh().await
}

/// `allow` and `revoke` hold until the configured list itself is changed or given as a flag.
/// Under other settings than its own, an import keeps only its revocations.
fn hosts_in_force(
    settings: &Settings,
    stored: Option<&Stored>,
    request: &Request,
) -> BTreeSet<Hostname> {
    let configured = settings.spec.hosts();
    let steered = stored.filter(|stored| {
        stored.record.spec.hosts() == configured && request.flags.allow.is_empty()
    });
    let Some(Stored { record, hosts, .. }) = steered else { return configured };
    let is_import = record.launch.is_none() && record.spec.sources.is_empty();
    if is_import && !settings.is_stored { hosts & &configured } else { hosts.clone() }
}

struct Attempt<'a> {
    before: &'a Instance,
    stored: Option<Stored>,
    settings: Settings,
    hosts: BTreeSet<Hostname>,
    compose: Compose,
    /// From here on the app may have written data.
    released: bool,
}

impl Attempt<'_> {
    async fn run(&mut self, wait: Span) -> Result<()> {
        // A missing key must not wait for a long build.
        let Settings { spec, variables, .. } = &self.settings;
        if let Some(key) = spec.outside_keys().find(|key| variables.get(key.as_str()).is_none()) {
            variables.require(key)?;
        }

        let mut interrupted = std::pin::pin!(signals::stop_requested()?);
        let plan = tokio::select! {
            plan = self.plan() => plan?,
            _ = &mut interrupted => bail!("interrupted"),
        };
        // This step is not cut short: the engine would finish its requests behind the clean-up.
        let mut refused_ports = Vec::new();
        let (record, values) = loop {
            if let Some(created) = self.create(plan.clone(), &mut refused_ports).await? {
                break created;
            }
        };
        let released = tokio::select! {
            biased;
            _ = &mut interrupted => bail!("interrupted"),
            released = self.release(&record, &values, wait) => released,
        };
        if released.is_err()
            && self.before.engine.now().await? >= record.launch()?.placement.deadline
        {
            return released
                .context("the ttl ran out while it started")
                .hint("give a longer --ttl");
        }
        released?;
        self.drop_superseded(&record.launch()?.plan).await
    }

    async fn plan(&self) -> Result<Plan> {
        let Instance { engine, name, volumes, .. } = self.before;
        let spec = host::fit(engine, self.settings.spec.clone()).await?;
        let owners = spec.services.iter().filter_map(|service| {
            let home = volumes
                .iter()
                .find(|volume| volume.name == Volume::home_of(name, &service.name))?;
            Some((service.name.clone(), home.labels.get(labels::OWNER)?.parse().ok()?))
        });
        let options = image::Options { rebuild: self.settings.has_file, owners: owners.collect() };
        let images = image::prepare_all(engine, name, &spec, &options).await?;
        let plan = Plan::new(name, Purpose::Instance, &spec, &images)?;
        if spec.host_port.is_some() && plan.ports.is_empty() {
            ui::warn(
                "nothing is published, since the app's own port is not known; set `port` in sandbox.yaml",
            );
        }
        Ok(plan)
    }

    /// `None` if the engine refused a host port, which is noted so that the next try avoids it.
    async fn create(
        &self,
        plan: Plan,
        refused_ports: &mut Vec<u16>,
    ) -> Result<Option<(Record, Values)>> {
        let (engine, spec) = (&self.before.engine, &self.settings.spec);
        let egress_image = runtime::Image::Egress.ensure(engine).await?;
        let deadline = engine.now().await? + spec.ttl.seconds();
        let mut record = Record::new(spec.clone());
        // Apps save their placeholders, in a git remote or a database, so these must not change.
        let earlier = self.stored.iter().flat_map(|stored| stored.record.placeholders.clone());
        record.placeholders.extend(earlier);
        let values = Values::gather(&record, &plan.name, deadline, &self.settings.variables)?;

        let _progress = Progress::start("Creating the containers");
        self.before.refresh().await?.stop().await?;
        let earlier = self.stored.as_ref().and_then(|stored| stored.record.launch.as_ref());
        let reserved =
            ports::reserve(engine, &plan, spec.host_port, earlier, refused_ports).await?;
        let (host_ports, filled) = (reserved.ports.clone(), self.filled());
        let mut placement =
            Placement { deadline, egress_image, host_ports, filled, ..Placement::default() };
        volumes::create_all(engine, &plan, &mut placement).await?;
        networks::create(engine, &plan, &mut placement).await?;
        let mut launch = Launch { plan, placement };
        first_content::copy(engine, spec, &mut launch).await?;

        let (up, sealed) = tokio::join!(
            self.bring_up(&launch),
            networks::seal(engine, &launch.plan, &launch.placement),
        );
        if ports::note_refusal(&up, &reserved.ports, refused_ports) {
            return Ok(None);
        }
        up.and(sealed)?;
        record.launched(launch);
        Ok(Some((record, values)))
    }

    async fn bring_up(&self, launch: &Launch) -> Result<()> {
        let (engine, project) = (&self.before.engine, Project::new(launch));
        if !launch.plan.services.iter().any(Service::has_nested_mounts) {
            return self.compose.up(&engine.endpoint, &project, "--detach").await;
        }
        // The engine fills new volumes as it creates the containers, so the check comes after that.
        self.compose.up(&engine.endpoint, &project, "--no-start").await?;
        nested::check(engine, &launch.plan.name, &launch.plan.services).await?;
        // Compose 1.29 joins a container to its further networks only as it starts it.
        let start = self.compose.up(&engine.endpoint, &project, "--detach");
        ticket::admit(engine, &launch.plan, &launch.plan.services, start).await
    }

    async fn release(&mut self, record: &Record, values: &Values, wait: Span) -> Result<()> {
        let (engine, name, launch) = (&self.before.engine, &self.before.name, record.launch()?);
        let provisioned = async {
            let mut control = Control::open(engine, &name.resource(labels::EGRESS)).await?;
            control.ask(&values.provision(record, &self.hosts)?).await
        };
        let sessions = launch.plan.services.iter().map(async |service| {
            anyhow::Ok((
                service.name.clone(),
                open_session(engine, &name.resource(&service.name)).await?,
            ))
        });
        let (_, sessions) = tokio::try_join!(provisioned, try_join_all(sessions))?;
        let sessions = BTreeMap::from_iter(sessions);
        let filled = self.filled();
        workspace::fill(self.before, record, &sessions, |volume| !filled.contains(volume)).await?;
        self.released = true;
        Readiness { instance: self.before, launch, values, sessions }.release_and_wait(wait).await
    }

    /// The volumes that must not get their first content again.
    fn filled(&self) -> BTreeSet<String> {
        let existing = self.before.volumes.iter().map(|volume| volume.name.clone());
        match &self.stored {
            Some(stored) => {
                let filled: BTreeSet<_> = stored
                    .record
                    .filled
                    .iter()
                    .map(|part| self.before.name.resource(part))
                    .collect();
                existing.filter(|name| filled.contains(name)).collect()
            }
            // A first start was cut short before any app ran.
            None if self.before.has_volume(VolumeKind::State) => BTreeSet::new(),
            // The record was lost, and the data was not.
            None => existing.collect(),
        }
    }

    /// A `writable` path is taken anew from a changed image. An image's own home is too, but
    /// nobody asked for that, so its old content is kept.
    async fn drop_superseded(&self, plan: &Plan) -> Result<()> {
        let existed = |name: &str| self.before.volumes.iter().any(|volume| volume.name == name);
        let earlier = self.stored.iter().flat_map(|stored| stored.record.layouts.iter());
        for (service, layout) in earlier.filter(|(service, _)| plan.service(service).is_some()) {
            for (path, part) in &layout.volumes {
                let old = self.before.name.resource(part);
                let is_kept = |new: &Volume| new.name == old || new.supersedes(&old);
                if existed(&old) && !plan.volumes.iter().any(is_kept) {
                    ui::note(format!(
                        "note: what {service} had in {path} is no longer mounted, and stays in the volume {old}"
                    ));
                }
            }
        }
        let mut dropped = Vec::new();
        for old in self.before.volumes.iter().map(|volume| &volume.name) {
            match plan.volumes.iter().find(|new| new.supersedes(old)) {
                Some(new) if new.kind == VolumeKind::Writable => dropped.push(old.clone()),
                Some(new) if !existed(&new.name) => ui::note(format!(
                    "note: the user's home was taken anew from the changed image; the old one is in the volume {old}"
                )),
                _ => {}
            }
        }
        self.before.remove_volumes(&dropped).await
    }

    async fn clean_up(&self, now: &Instance) -> Result<()> {
        if self.released || self.before.exists() { now.stop().await } else { now.remove().await }
    }
}
