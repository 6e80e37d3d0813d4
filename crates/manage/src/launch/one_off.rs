//! A fresh container for one client. It ends and is removed when its session does, even if
//! `manage` is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use backend::{ControlChannel, Duplex, ImageOptions, SharedBackend, Unreleased};
use config::settings::MergedSettings;
use host::random;
use model::plan::{ImageFacts, Plan, Purpose};
use model::record::Record;
use model::spec::{InstanceName, VariableName};
use report::events;
use session::Session;
use wire::egress::{ControlRequest, Description};

use super::readiness::tell_of_waiting_hosts;
use super::sequence::{Occasion, Sequence};
use super::values::LaunchValues;
use crate::instance::Instance;
use crate::{credentials, disk};

const PATIENCE: Duration = Duration::from_secs(5);

/// Settings with their image prepared, from which any number of one-offs can start.
pub(crate) struct OneOffTemplate {
    backend: SharedBackend,
    settings: MergedSettings,
    images: Vec<ImageFacts>,
}

/// Released, with no app of its own: commands run through its session.
pub(crate) struct OneOff {
    pub(crate) session: Session,
    pub(crate) name: InstanceName,
    /// What its app holds in place of each secret.
    pub(crate) placeholders: BTreeMap<VariableName, String>,
    /// `None` if it may reach nothing.
    pub(crate) control: Option<ControlChannel>,
    backend: SharedBackend,
    /// `egress` and its sidecar end when these close.
    _attached: Vec<Duplex>,
}

impl OneOffTemplate {
    pub(crate) async fn new(backend: &SharedBackend, mut settings: MergedSettings) -> Result<Self> {
        let options =
            ImageOptions { rebuild: true, one_off: true, ..super::image_options(&settings)? };
        let name = new_name()?;
        // Only this tells `gc` that a helper which has not started is in use.
        let _lock = backend.try_lock(&name.project()).await?;
        let (spec, (), images) = tokio::try_join!(
            super::fit(backend, settings.spec.clone()),
            backend.require_protections(Purpose::OneOff),
            disk::blaming(backend, backend.prepare_images(&name, &settings.spec, &options)),
        )?;
        settings.spec = spec;
        Ok(Self { backend: backend.clone(), settings, images })
    }

    /// The container ends after `lifetime` at the latest.
    pub(crate) async fn start(&self, lifetime: Duration) -> Result<OneOff> {
        let name = new_name()?;
        let plan = Plan::new(&name, Purpose::OneOff, &self.settings.spec, &self.images)?;
        let deadline = self.backend.now().await? + lifetime.as_secs() + 1;
        let started = disk::blaming(&self.backend, self.launch(&plan, deadline)).await;
        if started.is_err() {
            // The first error is the one to report, and `gc` removes whatever this leaves.
            let _cleaned = remove_all(&self.backend, &name).await;
        }
        started
    }

    async fn launch(&self, plan: &Plan, deadline: u64) -> Result<OneOff> {
        let (backend, name, spec) = (self.backend.clone(), plan.name.clone(), &self.settings.spec);
        let mut record = Record::new(spec.clone());
        record.placeholders = credentials::placeholders(spec, &self.settings.variables);
        let values = LaunchValues::gather(&record, &name, deadline, &self.settings.variables)?;
        // Until a container runs, only this tells `gc` that the networks and volumes are in use.
        let _lock = backend.try_lock(&name.project()).await?;
        let (instance, hosts) = (&Instance::empty(&backend, &name), &spec.hosts());
        let occasion = Occasion::OneOff;
        let mut sequence =
            Sequence { instance, occasion, record, values, hosts, has_released: false };
        let Unreleased { control, sessions, attached } =
            sequence.run(plan, std::future::pending()).await?;
        let session = sessions.into_values().next().context("the plan has no app")?;
        if spec.ask {
            let instance = instance.clone();
            tokio::spawn(async move { tell_of_waiting_hosts(&instance, events::note).await });
        }
        let placeholders = sequence.record.placeholders;
        Ok(OneOff { session, name, placeholders, control, backend, _attached: attached })
    }
}

impl OneOff {
    /// The hosts that it reached and was refused, if it has a proxy.
    pub(crate) async fn egress(&mut self) -> Result<Option<Description>> {
        let Some(control) = &mut self.control else { return Ok(None) };
        control.ask(&ControlRequest::Describe).await.map(Some)
    }

    /// Returns once nothing of it is left. Merely dropping it ends and removes its containers too,
    /// but leaves its networks, if it has any, to `gc`.
    pub(crate) async fn finish(self) -> Result<()> {
        remove_all(&self.backend, &self.name).await
    }
}

fn new_name() -> Result<InstanceName> {
    format!("run-{}", random::suffix()).parse()
}

async fn remove_all(backend: &SharedBackend, name: &InstanceName) -> Result<()> {
    // The containers first, as they may be all, and the list of volumes can be long in coming.
    Instance::containers_of(backend, name).await?.remove().await?;
    match tokio::time::timeout(PATIENCE, Instance::look_up(backend, name)).await {
        Ok(rest) if rest.as_ref().is_ok_and(|rest| !rest.exists()) => Ok(()),
        Ok(rest) => rest?.remove().await,
        Err(_left_to_gc) => Ok(()),
    }
}
