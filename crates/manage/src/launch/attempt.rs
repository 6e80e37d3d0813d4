//! One try at starting an instance that is not running, and the clean-up if it fails.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Error, Result};
use config::settings::Settings;
use egress_policy::{HostChanges, Hostname};
use futures_util::future::try_join_all;
use model::plan::{ImageFacts, Launch, Placement, Plan, Purpose, Service, Volume};
use model::record::Record;
use model::spec::Span;
use report::{Hint, Step, events};

use crate::compose::{Compose, Project};
use crate::data::{Earlier, Ledger, Renewal};
use crate::engine::labels;
use crate::instance::{Control, Instance, Stored, open_session};
use crate::{image, runtime};
use super::readiness::Readiness;
use super::release::Values;
use super::{first_content, host, nested, networks, ports, ticket, volumes};

pub(super) struct Attempt<'a> {
    before: &'a Instance,
    stored: Option<Stored>,
    settings: Settings,
    hosts: BTreeSet<Hostname>,
    compose: Compose,
    build_audit: image::BuildAudit,
    /// What `--reset` forgets. It is stored with the new settings, so a failed start changes nothing.
    pub(super) forgotten: Option<HostChanges>,
    /// From here on the app may have written data.
    released: bool,
}

impl<'a> Attempt<'a> {
    /// `hosts` is the allowlist in force.
    pub(super) fn new(
        before: &'a Instance,
        stored: Option<Stored>,
        settings: Settings,
        hosts: BTreeSet<Hostname>,
        compose: Compose,
    ) -> Self {
        Self {
            before,
            stored,
            settings,
            hosts,
            compose,
            build_audit: Default::default(),
            forgotten: None,
            released: false,
        }
    }

    /// `interrupted` gives the reason to give up, if one comes.
    pub(super) async fn run(
        mut self,
        wait: Span,
        interrupted: impl Future<Output = Error>,
    ) -> Result<()> {
        let outcome = self.launch(wait, interrupted).await;
        if outcome.is_err() {
            let cleaned = async { self.clean_up(&self.before.refresh().await?).await };
            if let Err(error) = cleaned.await {
                let name = &self.before.name;
                events::warn(format!("cannot clean up ({error:#}); `manage stop {name}` tries again"));
            }
        }
        outcome
    }

    async fn launch(&mut self, wait: Span, interrupted: impl Future<Output = Error>) -> Result<()> {
        // A missing key must not wait for a long build.
        let Settings { spec, variables, .. } = &self.settings;
        if let Some(key) = spec.outside_keys().find(|key| variables.get(key.as_str()).is_none()) {
            variables.require(key)?;
        }

        let mut interrupted = std::pin::pin!(interrupted);
        let planned = async { tokio::join!(self.plan(), Ledger::read(self.before)) };
        let ((plan, images), mut ledger) = tokio::select! {
            (planned, ledger) = planned => (planned?, ledger?),
            reason = &mut interrupted => return Err(reason),
        };
        self.earlier().tell_of_gaps(&plan);
        // This step is not cut short: the engine would finish its requests behind the clean-up.
        let mut refused_ports = Vec::new();
        let (record, values) = loop {
            let created = self.create(plan.clone(), &images, &mut ledger, &mut refused_ports);
            if let Some(created) = created.await? {
                break created;
            }
        };
        let released = tokio::select! {
            biased;
            reason = &mut interrupted => return Err(reason),
            released = self.release(&record, &values, wait) => released,
        };
        if released.is_err()
            && self.before.engine.now().await? >= record.launch()?.placement.deadline
        {
            return released
                .context("the ttl ran out while it started")
                .hint("give a longer --ttl");
        }
        released
    }

    async fn plan(&self) -> Result<(Plan, Vec<ImageFacts>)> {
        let Instance { engine, name, volumes, .. } = self.before;
        let spec = host::fit(engine, self.settings.spec.clone()).await?;
        let owners = spec.services.iter().filter_map(|service| {
            let home = volumes
                .iter()
                .find(|volume| volume.name == Volume::home_of(name, &service.name))?;
            Some((service.name.clone(), home.labels.get(labels::OWNER)?.parse().ok()?))
        });
        let layouts = self.stored.iter().flat_map(|stored| &stored.record.layouts);
        let options = image::Options {
            rebuild: self.settings.has_file,
            owners: owners.collect(),
            live_in_root: layouts.map(|(name, it)| (name.clone(), it.lives_in_root)).collect(),
            one_off: false,
            variables: self.settings.variables.clone(),
            audit: self.build_audit.clone(),
        };
        let images = image::prepare_all(engine, name, &spec, &options).await?;
        let mut plan = Plan::new(name, Purpose::Instance, &spec, &images)?;
        plan.reuse(&self.earlier().volumes_by_last_use());
        if spec.host_port.is_some() && plan.ports.is_empty() {
            events::warn(
                "nothing is published, since the app's own port is not known; set `port` in sandbox.yaml",
            );
        }
        Ok((plan, images))
    }

    /// `None` if the engine refused a host port, which is noted so that the next try avoids it.
    async fn create(
        &self,
        plan: Plan,
        images: &[ImageFacts],
        ledger: &mut Ledger,
        refused_ports: &mut Vec<u16>,
    ) -> Result<Option<(Record, Values)>> {
        let (engine, spec) = (&self.before.engine, &self.settings.spec);
        let egress_image = runtime::Image::Egress.ensure(engine).await?;
        let deadline = engine.now().await? + spec.ttl.seconds();
        let mut record = Record::of(&self.settings);
        // Apps save their placeholders, in a git remote or a database, so these must not change.
        let earlier = self.stored.iter().flat_map(|stored| stored.record.placeholders.clone());
        record.placeholders.extend(earlier);
        let values = Values::gather(&record, &plan.name, deadline, &self.settings.variables)?;

        let _step = Step::begin("Creating the containers");
        self.before.refresh().await?.stop().await?;
        let earlier = self.stored.as_ref().and_then(|stored| stored.record.launch.as_ref());
        let reserved =
            ports::reserve(engine, &plan, spec.host_port, earlier, refused_ports).await?;
        let (host_ports, filled) = (reserved.ports.clone(), self.earlier().filled());
        let mut placement =
            Placement { deadline, egress_image, host_ports, filled, ..Placement::default() };
        volumes::create_all(engine, &plan, &mut placement).await?;
        networks::create(engine, &plan, &mut placement).await?;
        let mut launch = Launch { plan, placement };
        Renewal { earlier: self.earlier(), spec, images }.run(ledger, &mut launch).await?;
        first_content::copy(engine, spec, &mut launch).await?;

        let (up, sealed) = tokio::join!(
            self.bring_up(&launch),
            networks::seal(engine, &launch.plan, &launch.placement),
        );
        if ports::note_refusal(&up, &reserved.ports, refused_ports) {
            return Ok(None);
        }
        up.and(sealed)?;
        self.build_audit.store(self.before).await?;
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
            if let Some(forgotten) = &self.forgotten {
                self.before.forget(forgotten).await?;
            }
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
        let filled = self.earlier().filled();
        workspace::fill(self.before, record, &sessions, |volume| !filled.contains(volume)).await?;
        self.released = true;
        Readiness { instance: self.before, launch, values, sessions }.release_and_wait(wait).await
    }

    fn earlier(&self) -> Earlier<'_> {
        Earlier { instance: self.before, record: self.stored.as_ref().map(|it| &it.record) }
    }

    async fn clean_up(&self, now: &Instance) -> Result<()> {
        if !self.released && !self.before.exists() {
            return now.remove().await;
        }
        now.stop().await?;
        if self.stored.is_some() { self.build_audit.store(now).await } else { Ok(()) }
    }
}
