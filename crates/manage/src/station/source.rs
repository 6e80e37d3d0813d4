//! Where stations come from: a running instance, or settings from which to start one-offs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use config::settings::Settings;
use model::spec::{InstanceName, ServiceName};
use session::Deadline;
use session_protocol::End;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use workspace::{Mirror, self};

use crate::engine::{Engine, labels};
use crate::instance::{Control, Instance};
use crate::launch::oneoff::Template;
use super::steering::Steering;
use super::{Station, Untold, Workspace};

const TIME_TO_COPY: Duration = Duration::from_secs(60);

pub(crate) enum Source {
    Instance(Engine, InstanceName, Option<ServiceName>),
    OneOffs(Box<OneOffs>),
}

pub(crate) struct OneOffs {
    engine: Engine,
    settings: Settings,
    /// Made on first use, as an MCP host will not wait with its handshake for an image's build.
    template: OnceCell<Template>,
    untold: Untold,
    steering: Option<Arc<Steering>>,
    /// Cancelled once one of them has been stopped from outside.
    stopped: CancellationToken,
}

impl Source {
    pub(crate) async fn instance(name: InstanceName, service: Option<ServiceName>) -> Result<Self> {
        let engine = Engine::connect().await?;
        let instance = Instance::find(&engine, &name).await?;
        if !instance.app(service.as_ref())?.running {
            return Err(instance.not_running());
        }
        Ok(Self::Instance(engine, name, service))
    }

    pub(crate) async fn one_offs(settings: Settings) -> Result<Self> {
        settings.spec.workspace.as_deref().map(workspace::check).transpose()?;
        Ok(Self::OneOffs(Box::new(OneOffs {
            engine: Engine::connect().await?,
            settings,
            template: OnceCell::new(),
            untold: Untold::default(),
            steering: None,
            stopped: CancellationToken::new(),
        })))
    }

    /// For a client that opens several stations, which the user then steers as one sandbox.
    pub(crate) fn steered_together(mut self) -> Self {
        if let Self::OneOffs(one_offs) = &mut self {
            let hosts = Some(one_offs.configured_hosts()).filter(|hosts| !hosts.is_empty());
            one_offs.steering = hosts.map(Steering::start);
        }
        self
    }

    /// Makes what the user did to any of the one-offs hold for all. After a `stop`, it fails.
    pub(crate) async fn obey(&self) -> Result<()> {
        let Self::OneOffs(one_offs) = self else { return Ok(()) };
        ensure!(!one_offs.stopped.is_cancelled(), End::Stopped);
        let Some(steering) = &one_offs.steering else { return Ok(()) };
        steering.align().await
    }

    pub(crate) fn is_instance(&self) -> bool {
        matches!(self, Self::Instance(..))
    }

    pub(crate) fn has_workspace(&self) -> bool {
        matches!(self, Self::OneOffs(it) if it.settings.spec.workspace.is_some())
    }

    /// Fails if a change did not arrive and no call has said so.
    pub(crate) fn ensure_all_arrived(&self) -> Result<()> {
        match self {
            Self::Instance(..) => Ok(()),
            Self::OneOffs(one_offs) => one_offs.untold.tell(),
        }
    }

    pub(crate) async fn open(&self) -> Result<Station> {
        match self {
            Self::Instance(engine, name, service) => Ok(Station::new(
                Instance::find(engine, name).await?.session(service.as_ref()).await?,
            )),
            Self::OneOffs(one_offs) => one_offs.start().await,
        }
    }
}

impl OneOffs {
    async fn start(&self) -> Result<Station> {
        let spec = &self.settings.spec;
        let mut mirror = Mirror::of(spec)?;
        let prepare = || Template::new(&self.engine, self.settings.clone());
        let template = self.template.get_or_try_init(prepare).await?;

        let lifetime = Duration::from_secs(spec.ttl.seconds());
        let margin = mirror.as_ref().map_or(Duration::ZERO, |_| TIME_TO_COPY.min(lifetime / 10));
        let work_ends = Instant::now() + lifetime - margin;
        let one_off = template.start(lifetime).await?;
        let (session, name) = (one_off.session.clone(), one_off.name().clone());
        if let Some(mirror) = &mut mirror {
            mirror.meet(&name, &one_off.placeholders, &self.settings.variables);
        }
        let workspace = mirror.map(|it| Workspace::new(session.clone(), it, self.untold.clone()));
        let mut station = Station {
            workspace: workspace.map(Arc::new),
            one_off: Some(one_off).into(),
            ..Station::new(session.clone())
        };
        let ready = async {
            station.deadline = Some(Deadline::new(session.clone(), work_ends).await?);
            if let Some(steering) = &self.steering {
                let control = Control::open(&self.engine, &name.resource(labels::EGRESS)).await?;
                steering.add(control, self.configured_hosts()).await;
            }
            if let Some(workspace) = &station.workspace {
                workspace.send().await?;
            }
            session.linger().map(|linger| station.attend_the_end(linger, self.stopped.clone()))
        };
        let ready = ready.await;
        if ready.is_err() {
            station.close().await;
        }
        ready.map(|()| station)
    }

    fn configured_hosts(&self) -> BTreeSet<String> {
        self.settings.spec.hosts().iter().map(ToString::to_string).collect()
    }
}
