//! The one way in which containers come to run an app: place, bring the data, ensure, provision
//! `egress`, and only then release.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use backend::{BuildAudit, PlacementRequest, PortRefused, Predecessor, Reservation, Unreleased};
use egress_policy::{HostChanges, Hostname};
use model::plan::{ImageFacts, Launch, Plan, PlannedService};
use model::record::Record;
use model::spec::{HostMount, Span};
use report::Step;

use super::copies;
use super::readiness::{DEFAULT_WAIT, Readiness};
use super::rollout::Rollout;
use super::values::LaunchValues;
use crate::data::{Earlier, Ledger, Renewal};
use crate::instance::Instance;

const MAX_REFUSED_PORTS: usize = 8;

pub(super) struct Sequence<'a> {
    /// As it was found.
    pub(super) instance: &'a Instance,
    pub(super) occasion: Occasion<'a>,
    pub(super) record: Record,
    pub(super) values: LaunchValues,
    /// The allowlist in force.
    pub(super) hosts: &'a BTreeSet<Hostname>,
    /// From then on the app may have written data.
    pub(super) has_released: bool,
}

pub(super) enum Occasion<'a> {
    /// Nothing of the instance is to go on running.
    Start(FreshStart<'a>),
    /// What runs stays, and so does the deadline.
    Repair { wait: Option<Span> },
    /// It has no earlier data and no app to wait for, and its client sends the workspace.
    OneOff,
}

pub(super) struct FreshStart<'a> {
    pub(super) earlier: Earlier<'a>,
    pub(super) images: &'a [ImageFacts],
    pub(super) ledger: Ledger,
    pub(super) build_audit: &'a BuildAudit,
    /// What `--reset` forgets. It goes only with the old settings, so a failed start changes nothing.
    pub(super) forgotten: Option<&'a HostChanges>,
    pub(super) wait: Option<Span>,
}

impl Sequence<'_> {
    /// `interrupted` gives the reason to give up, if one comes. Returns the ways into the containers.
    pub(super) async fn run(
        &mut self,
        plan: &Plan,
        interrupted: impl Future<Output = anyhow::Error>,
    ) -> Result<Unreleased> {
        // These steps are not cut short: the back end would finish its requests behind the clean-up.
        let mut containers = self.create(plan).await?;
        if let Occasion::Start(start) = &self.occasion {
            self.instance.store_build_audit(start.build_audit).await?;
        }
        tokio::select! {
            biased;
            reason = interrupted => return Err(reason),
            released = self.release(&mut containers) => released?,
        }
        Ok(containers)
    }

    pub(super) async fn create(&mut self, plan: &Plan) -> Result<Unreleased> {
        let (backend, mut refused_ports) = (&self.instance.backend, Vec::new());
        let is_start = matches!(self.occasion, Occasion::Start(_));
        let _step = is_start.then(|| Step::begin("Creating the containers"));
        loop {
            if let Occasion::Start(start) = &self.occasion {
                self.instance.refresh().await?.stop().await?;
                copies::discard_unseen(start.earlier, plan).await?;
            }
            let spec = &self.record.spec;
            let request = PlacementRequest {
                deadline: self.values.deadline,
                host_port: spec.host_port,
                refused_ports: &refused_ports,
                is_server: spec
                    .services
                    .iter()
                    .any(|it| it.ports.iter().flatten().next().is_some()),
                has_upstream_proxy: spec.upstream_proxy.is_some(),
                predecessor: self.predecessor(),
            };
            let Reservation { placement, locks: _locks, head_start } =
                backend.place(plan, request).await?;
            let mut launch = Launch { plan: plan.clone(), placement };
            self.bring_data(&mut launch).await?;
            let ensured =
                backend.ensure(&launch, head_start, &|service| self.check_mounts(service)).await;
            match ensured.as_ref().err().and_then(anyhow::Error::downcast_ref) {
                Some(&PortRefused(port)) if refused_ports.len() < MAX_REFUSED_PORTS => {
                    refused_ports.push(port)
                }
                _ => {
                    self.record.launched(launch);
                    return ensured;
                }
            }
        }
    }

    /// The folders that an instance mounts were judged when it was planned, which for a repair is long ago.
    fn check_mounts(&self, service: &PlannedService) -> Result<()> {
        let is_repair = matches!(self.occasion, Occasion::Repair { .. });
        for HostMount { from, .. } in service.host_mounts.iter().filter(|_| is_repair) {
            ensure!(
                workspace::mounts::check(from, &self.record.spec)? == *from,
                "{} has become a link",
                from.display()
            );
        }
        Ok(())
    }

    fn predecessor(&self) -> Predecessor<'_> {
        let last = match &self.occasion {
            Occasion::Start(start) => start.earlier.launch().map(Predecessor::Ended),
            Occasion::Repair { .. } => self.record.launch.as_ref().map(Predecessor::Running),
            Occasion::OneOff => None,
        };
        last.unwrap_or(Predecessor::None)
    }

    /// The volumes exist. Only in a repair may an app run.
    async fn bring_data(&mut self, launch: &mut Launch) -> Result<()> {
        let spec = &self.record.spec;
        match &mut self.occasion {
            Occasion::Start(FreshStart { earlier, images, ledger, .. }) => {
                launch.placement.filled = earlier.filled();
                let values = &self.values.checksums(spec, &launch.plan);
                Renewal { earlier: *earlier, spec, images, values }.run(ledger, launch).await?;
            }
            Occasion::Repair { .. } => {
                return copies::renew_for_repair(self.instance, &self.record, launch).await;
            }
            Occasion::OneOff => {}
        }
        copies::copy_files(&self.instance.backend, spec, launch).await
    }

    pub(super) async fn release(&mut self, containers: &mut Unreleased) -> Result<()> {
        let (instance, record, values) = (self.instance, &self.record, &self.values);
        if let Occasion::Start(FreshStart { forgotten: Some(forgotten), .. }) = &self.occasion {
            instance.forget(forgotten).await?;
        }
        let (launch, sessions) = (record.launch()?, &containers.sessions);
        if launch.plan.has_egress() {
            let control = containers.control.as_mut().context("there is no way to egress")?;
            control.ask(&values.provision(record, self.hosts)?).await?;
        }
        let release_idle = async {
            let service = &launch.plan.services[0];
            let session = sessions.get(&service.name).context("there is no way to the app")?;
            session.release(values.release(launch, service)).await.map(drop)
        };
        let (filled, wait) = match &self.occasion {
            Occasion::Start(start) => (Some(start.earlier.filled()), start.wait),
            Occasion::Repair { wait } => (None, *wait),
            Occasion::OneOff => return release_idle.await,
        };
        let is_new = |volume: &str| filled.as_ref().is_some_and(|filled| !filled.contains(volume));
        instance.fill_workspaces(record, sessions, is_new).await?;
        self.has_released = true;
        if record.spec.agent.is_some() {
            return release_idle.await;
        }
        let is_repair = matches!(self.occasion, Occasion::Repair { .. });
        let asks = record.spec.ask;
        let readiness = Readiness { instance, launch, values, is_repair, asks, sessions };
        if launch.plan.is_single_app() {
            readiness.release_and_wait(wait.unwrap_or(DEFAULT_WAIT)).await
        } else {
            Rollout::run(&readiness, wait).await
        }
    }
}
