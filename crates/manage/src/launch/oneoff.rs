//! A fresh container for one client. It ends and is removed when its session does, even if
//! `manage` is killed. It skips Compose, which alone would take longer than `docker run`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use config::settings::Settings;
use host::random;
use model::plan::{ImageFacts, Launch, Placement, Plan, Purpose};
use model::record::Record;
use model::spec::{InstanceName, VariableName};
use session::Session;
use wire::egress::{Description, Request};

use crate::compose::{Container, Project};
use crate::engine::{Engine, Lifetime, Stream, labels};
use crate::instance::{Control, Instance};
use crate::lock::Lock;
use crate::{image, runtime};
use super::release::Values;
use super::{first_content, host, networks, ticket, volumes};

const PATIENCE: Duration = Duration::from_secs(5);

/// Settings with their image prepared, from which any number of one-offs can start.
#[derive(Clone)]
pub(crate) struct Template {
    engine: Engine,
    settings: Settings,
    images: Vec<ImageFacts>,
}

/// Released, with no app of its own: commands run through its session.
pub(crate) struct OneOff {
    pub(crate) session: Session,
    engine: Engine,
    name: InstanceName,
    /// What its app holds in place of each secret.
    pub(crate) placeholders: BTreeMap<VariableName, String>,
    /// `egress` and its sidecar end when these close.
    attached: std::sync::Mutex<Vec<Stream>>,
}

impl Template {
    pub(crate) async fn new(engine: &Engine, mut settings: Settings) -> Result<Self> {
        let options = image::Options {
            rebuild: true,
            one_off: true,
            variables: settings.variables.clone(),
            ..image::Options::default()
        };
        let name = new_name()?;
        // Only this tells `gc` that a helper which has not started is in use.
        let _lock = Lock::try_acquire(engine, &name.project()).await?;
        let (spec, (), images) = tokio::try_join!(
            host::fit(engine, settings.spec.clone()),
            engine.require_protections(),
            engine.naming_the_disk(image::prepare_all(engine, &name, &settings.spec, &options)),
        )?;
        settings.spec = spec;
        Ok(Self { engine: engine.clone(), settings, images })
    }

    /// The container ends after `lifetime` at the latest.
    pub(crate) async fn start(&self, lifetime: Duration) -> Result<OneOff> {
        let name = new_name()?;
        let plan = Plan::new(&name, Purpose::OneOff, &self.settings.spec, &self.images)?;
        let deadline = self.engine.now().await? + lifetime.as_secs() + 1;
        let started = self.engine.naming_the_disk(self.launch(plan, deadline)).await;
        if started.is_err() {
            // The first error is the one to report, and `gc` removes whatever this leaves.
            let _cleaned = remove_all(&self.engine, &name).await;
        }
        started
    }

    async fn launch(&self, plan: Plan, deadline: u64) -> Result<OneOff> {
        let (engine, name) = (&self.engine, plan.name.clone());
        let mut record = Record::new(self.settings.spec.clone());
        let values = Values::gather(&record, &name, deadline, &self.settings.variables)?;
        // Until a container runs, only this tells `gc` that the networks and volumes are in use.
        let _lock = Lock::try_acquire(engine, &name.project()).await?;
        let mut placement = Placement { deadline, ..Placement::default() };
        if plan.has_egress() {
            placement.egress_image = runtime::Image::Egress.ensure(engine).await?;
        }
        volumes::create_all(engine, &plan, &mut placement).await?;
        networks::create(engine, &plan, &mut placement).await?;
        let mut launch = Launch { plan, placement };
        first_content::copy(engine, &record.spec, &mut launch).await?;
        record.launch = Some(launch.clone());

        let service = &launch.plan.services[0];
        let mut ours = Project::new(&launch).services;
        let app = ours.remove(service.name.as_str()).context("the plan has no app")?;
        let (session, attached, sealed) = tokio::join!(
            // Its volumes are new, so no app has left a link in them.
            ticket::admit(
                engine,
                &launch.plan,
                &launch.plan.services,
                attach_supervisor(engine, app)
            ),
            self.start_egress(ours.into_values().collect(), &record, &values),
            networks::seal(engine, &launch.plan, &launch.placement),
        );
        let (session, attached) = (session?, attached?);
        sealed?;
        session.release(values.release(&launch, service)).await?;
        let attached = attached.into();
        Ok(OneOff {
            session,
            engine: engine.clone(),
            name,
            placeholders: record.placeholders,
            attached,
        })
    }

    async fn start_egress(
        &self,
        containers: Vec<Container>,
        record: &Record,
        values: &Values,
    ) -> Result<Vec<Stream>> {
        let mut attached = Vec::new();
        for mut container in containers {
            container.command.insert(1, "--attached".to_owned());
            let name = self.engine.create(&container, Lifetime::WhileAttached).await?;
            attached.push(self.engine.start_attached(&name, false).await?);
            if container.labels[labels::SERVICE] == labels::EGRESS {
                let provision = values.provision(record, &record.spec.hosts())?;
                Control::open(&self.engine, &name).await?.ask(&provision).await?;
            }
        }
        Ok(attached)
    }
}

impl OneOff {
    pub(crate) fn name(&self) -> &InstanceName {
        &self.name
    }

    /// The hosts that it reached and was refused, if it has a proxy.
    pub(crate) async fn egress(&self) -> Result<Option<Description>> {
        if self.attached.lock().is_ok_and(|attached| attached.is_empty()) {
            return Ok(None);
        }
        let mut control = Control::open(&self.engine, &self.name.resource(labels::EGRESS)).await?;
        control.ask(&Request::Describe).await.map(Some)
    }

    /// Returns once nothing of it is left. Merely dropping it ends and removes its containers too,
    /// but leaves its networks, if it has any, to `gc`.
    pub(crate) async fn finish(self) -> Result<()> {
        remove_all(&self.engine, &self.name).await
    }
}

fn new_name() -> Result<InstanceName> {
    format!("run-{}", random::suffix()).parse()
}

pub(super) async fn attach_supervisor(
    engine: &Engine,
    mut container: Container,
) -> Result<Session> {
    container.command.push("--stdio".to_owned());
    // Its stdout is the session, which holds secrets and files.
    container.logging.driver = "none".to_owned();
    container.logging.options.clear();
    let name = engine.create(&container, Lifetime::WhileAttached).await?;
    let Stream { reader, writer } = engine.start_attached(&name, true).await?;
    Session::open(reader, writer).await
}

async fn remove_all(engine: &Engine, name: &InstanceName) -> Result<()> {
    // The containers first, as they may be all, and the list of volumes can be long in coming.
    Instance::containers_of(engine, name).await?.remove().await?;
    match tokio::time::timeout(PATIENCE, Instance::look_up(engine, name)).await {
        Ok(rest) if rest.as_ref().is_ok_and(|rest| !rest.exists()) => Ok(()),
        Ok(rest) => rest?.remove().await,
        Err(_left_to_gc) => Ok(()),
    }
}
