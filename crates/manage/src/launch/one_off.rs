//! A fresh container for one client. It ends and is removed when its session does, even if
//! `manage` is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use backend::{ControlChannel, Duplex, ImageOptions, SharedBackend, Unreleased};
use config::settings::MergedSettings;
use egress_policy::Hostname;
use host::random;
use model::plan::{ImageFacts, Launch, Placement, Plan, Purpose};
use model::record::Record;
use model::spec::{InstanceName, Spec};
use report::{Hint, events};
use session::Session;
use wire::egress::{ControlRequest, Description};

use super::readiness::tell_of_waiting_hosts;
use super::sequence::{Occasion, Sequence};
use super::values::LaunchValues;
use crate::instance::Instance;
use crate::{credentials, disk};

const PATIENCE: Duration = Duration::from_secs(5);
/// A backstop, since a one-off ends with its client in any case.
const WARM_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Settings with their image prepared, from which any number of one-offs can start.
pub(crate) struct OneOffTemplate {
    backend: SharedBackend,
    pub(crate) settings: MergedSettings,
    images: Vec<ImageFacts>,
}

/// Its containers are up, but its app can run nothing, and `egress` serves nobody.
pub(crate) struct WarmOneOff {
    backend: SharedBackend,
    name: InstanceName,
    placement: Placement,
    containers: Unreleased,
    made: SystemTime,
}

/// Released, with no app of its own: commands run through its session.
pub(crate) struct OneOff {
    pub(crate) session: Session,
    pub(crate) name: InstanceName,
    pub(crate) record: Record,
    /// Unix seconds, before any `extend`.
    pub(crate) deadline: u64,
    /// `None` if it may reach nothing. `egress` may end when this closes.
    control: Option<ControlChannel>,
    backend: SharedBackend,
    /// Other commands still see the deadline that it had in a pool.
    is_unmarked: bool,
    /// Its other containers end when these close.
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
    pub(crate) async fn start(&self, purpose: Purpose, lifetime: Duration) -> Result<OneOff> {
        let instance = &Instance::empty(&self.backend, &new_name()?);
        let (spec, hosts) = (&self.settings.spec, &self.settings.spec.hosts());
        let plan = Plan::new(&instance.name, purpose, spec, &self.images)?;
        let mut sequence = sequence(instance, spec, &self.settings, hosts, lifetime).await?;
        let started = async {
            let outcome = sequence.run(&plan, std::future::pending()).await;
            let deadline = sequence.values.deadline;
            let is_late =
                outcome.is_err() && self.backend.now().await.is_ok_and(|now| now >= deadline);
            let outcome = if is_late {
                outcome.context("its ttl ran out while it started").hint("give a longer one")
            } else {
                outcome
            };
            OneOff::of(sequence, outcome?)
        };
        all_or_nothing(instance, Box::pin(started)).await
    }

    /// The first half of a start, which takes nearly all of its time.
    pub(crate) async fn warm(&self) -> Result<WarmOneOff> {
        let (instance, hosts) = (&Instance::empty(&self.backend, &new_name()?), &BTreeSet::new());
        // The keys come with the release.
        let spec = &Spec { secrets: BTreeMap::new(), ..self.settings.spec.clone() };
        let plan = Plan::new(&instance.name, Purpose::OneOffWithProxy, spec, &self.images)?;
        let made = SystemTime::now();
        let mut sequence = sequence(instance, spec, &self.settings, hosts, WARM_LIFETIME).await?;
        let containers = all_or_nothing(instance, Box::pin(sequence.create(&plan))).await?;
        let placement = sequence.record.launch()?.placement.clone();
        let (backend, name) = (self.backend.clone(), plan.name);
        Ok(WarmOneOff { backend, name, placement, containers, made })
    }

    /// The second half. `settings` differ from the template's in nothing that shapes a container.
    pub(crate) async fn release(
        &self,
        WarmOneOff { name, placement, mut containers, .. }: WarmOneOff,
        settings: &MergedSettings,
        lifetime: Duration,
    ) -> Result<OneOff> {
        let (instance, spec) = (&Instance::empty(&self.backend, &name), &settings.spec);
        let released = async {
            let plan = Plan::new(&name, Purpose::OneOffWithProxy, spec, &self.images)?;
            let hosts = &spec.hosts();
            let mut sequence = sequence(instance, spec, settings, hosts, lifetime).await?;
            sequence.record.launched(Launch { plan, placement });
            sequence.release(&mut containers).await?;
            Ok(OneOff { is_unmarked: true, ..OneOff::of(sequence, containers)? })
        };
        all_or_nothing(instance, Box::pin(released)).await
    }
}

impl WarmOneOff {
    pub(crate) fn is_usable(&self) -> bool {
        self.made.elapsed().is_ok_and(|age| age < WARM_LIFETIME / 2)
            && !self.containers.sessions.values().any(Session::is_closed)
    }

    /// Whether `egress` still answers.
    pub(crate) async fn has_its_proxy(&mut self) -> bool {
        let Some(control) = &mut self.containers.control else { return false };
        control.ask(&ControlRequest::Describe).await.is_ok()
    }

    pub(crate) async fn discard(&mut self) -> Result<()> {
        remove_all(&self.backend, &self.name).await
    }
}

impl OneOff {
    fn of(sequence: Sequence, containers: Unreleased) -> Result<Self> {
        let Unreleased { control, sessions, attached } = containers;
        let Sequence { instance, record, values, .. } = sequence;
        let session = sessions.into_values().next().context("the plan has no app")?;
        if record.spec.ask {
            let instance = instance.clone();
            tokio::spawn(async move { tell_of_waiting_hosts(&instance, events::note).await });
        }
        let (backend, name) = (instance.backend.clone(), instance.name.clone());
        Ok(Self {
            session,
            name,
            record,
            control,
            backend,
            deadline: values.deadline,
            is_unmarked: false,
            _attached: attached,
        })
    }

    /// Lets other commands see the deadline. That takes longer than all the rest of a release.
    pub(crate) async fn mark_deadline(&mut self) -> Result<()> {
        if !self.is_unmarked {
            return Ok(());
        }
        let instance = Instance::containers_of(&self.backend, &self.name).await?;
        if instance.is_one_off() {
            instance.mark_deadline(self.deadline).await?;
        }
        self.is_unmarked = false;
        Ok(())
    }

    /// The hosts that it reached and was refused, if it has a proxy.
    pub(crate) async fn egress(&mut self) -> Result<Option<Description>> {
        let Some(control) = &mut self.control else { return Ok(None) };
        control.ask(&ControlRequest::Describe).await.map(Some)
    }

    /// Returns once nothing of it is left. Merely dropping it ends and removes its containers too,
    /// but leaves its named volumes and networks, if it has any, to `gc`.
    pub(crate) async fn finish(self) -> Result<()> {
        remove_all(&self.backend, &self.name).await
    }
}

async fn sequence<'a>(
    instance: &'a Instance,
    spec: &Spec,
    settings @ MergedSettings { variables, .. }: &MergedSettings,
    hosts: &'a BTreeSet<Hostname>,
    lifetime: Duration,
) -> Result<Sequence<'a>> {
    let deadline = instance.backend.now().await? + lifetime.as_secs() + 1;
    let mut record = Record::new(spec.clone());
    record.origins = Some(settings.origins());
    record.placeholders = credentials::placeholders(spec, variables);
    let values = LaunchValues::gather(&record, &instance.name, deadline, variables)?;
    Ok(Sequence {
        instance,
        occasion: Occasion::OneOff,
        record,
        values,
        hosts,
        has_released: false,
    })
}

async fn all_or_nothing<T>(
    instance: &Instance,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (backend, name) = (&instance.backend, &instance.name);
    let locked = async {
        // Until a container runs, only this tells `gc` that the networks and volumes are in use.
        let _lock = backend.try_lock(&name.project()).await?;
        work.await
    };
    let outcome = disk::blaming(backend, locked).await;
    if outcome.is_err() {
        // The first error is the one to report, and `gc` removes whatever this leaves.
        let _cleaned = remove_all(backend, name).await;
    }
    outcome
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
