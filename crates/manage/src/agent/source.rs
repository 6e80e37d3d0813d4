//! Where sandboxes come from: a running instance, or settings from which to start one-offs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backend::SharedBackend;
use config::settings::{Grants, MergedSettings};
use model::plan::Purpose;
use model::spec::{InstanceName, ServiceName};
use serde::Serialize;
use session_protocol::End;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use workspace::Mirror;

use super::shared_hosts::SharedHosts;
use super::synced::{LostChanges, SyncedWorkspace};
use super::{AgentSandbox, Pool};
use crate::backends;
use crate::instance::Instance;
use crate::launch::OneOffTemplate;
use crate::tools::Sandbox;

const TIME_TO_COPY: Duration = Duration::from_secs(60);

pub(crate) enum SandboxSource {
    Instance(SharedBackend, InstanceName, Option<ServiceName>),
    OneOffs(Box<OneOffs>),
}

/// Which container a sandbox is.
#[derive(Serialize)]
pub(crate) struct Place {
    #[serde(skip)]
    pub(crate) backend: SharedBackend,
    pub(crate) name: InstanceName,
    pub(crate) service: ServiceName,
    /// All those of its instance.
    services: BTreeSet<ServiceName>,
}

pub(crate) struct OneOffs {
    backend: SharedBackend,
    settings: MergedSettings,
    /// Made on first use, as an MCP host will not wait with its handshake for an image's build.
    template: OnceCell<OneOffTemplate>,
    purpose: Purpose,
    /// It has the template then.
    pool: Option<Arc<Pool>>,
    lost: LostChanges,
    shared_hosts: Option<Arc<SharedHosts>>,
    /// Cancelled once one of them has been stopped from outside.
    stopped: CancellationToken,
}

impl SandboxSource {
    pub(crate) async fn instance(name: InstanceName, service: Option<ServiceName>) -> Result<Self> {
        let backend = backends::connect().await?;
        let instance = Instance::find(&backend, &name).await?;
        if !instance.app(service.as_ref())?.running {
            return Err(instance.not_running());
        }
        Ok(Self::Instance(backend, name, service))
    }

    pub(crate) async fn one_offs(settings: MergedSettings) -> Result<Self> {
        settings.spec.workspace.as_deref().map(workspace::check).transpose()?;
        Ok(Self::OneOffs(OneOffs::new(backends::connect().await?, settings, None)))
    }

    pub(crate) fn pooled(pool: Arc<Pool>, grants: &Grants) -> Result<Self> {
        let settings = pool.template.settings.granted(grants)?;
        Ok(Self::OneOffs(OneOffs::new(pool.backend.clone(), settings, Some(pool))))
    }

    /// So that hosts can be allowed later, though the settings list none.
    pub(crate) fn with_proxy(mut self) -> Self {
        if let Self::OneOffs(one_offs) = &mut self {
            one_offs.purpose = Purpose::OneOffWithProxy;
        }
        self
    }

    /// For a client that opens several sandboxes, which the user then treats as one.
    pub(crate) fn with_shared_hosts(mut self) -> Self {
        if let Self::OneOffs(one_offs) = &mut self {
            let asks = one_offs.settings.spec.ask;
            let hosts = Some(one_offs.configured_hosts()).filter(|hosts| asks || !hosts.is_empty());
            one_offs.shared_hosts = hosts.map(SharedHosts::start);
        }
        self
    }

    /// Makes what the user did to any of the one-offs hold for all. After a `stop`, it fails.
    pub(crate) async fn follow_the_user(&self) -> Result<()> {
        let Self::OneOffs(one_offs) = self else { return Ok(()) };
        ensure!(!one_offs.stopped.is_cancelled(), End::Stopped);
        let Some(shared_hosts) = &one_offs.shared_hosts else { return Ok(()) };
        shared_hosts.align().await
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
            Self::OneOffs(one_offs) => one_offs.lost.tell(),
        }
    }

    /// For a client that stays. A one-off lasts for its ttl, and its last changes come back even if
    /// it is stopped between two calls.
    pub(crate) async fn open(&self) -> Result<AgentSandbox> {
        match self {
            Self::Instance(backend, name, service) => {
                Sandbox::open(backend, name, service.as_ref()).await.map(AgentSandbox::new)
            }
            Self::OneOffs(one_offs) => one_offs.open().await,
        }
    }

    pub(crate) async fn place_of(&self, sandbox: &AgentSandbox) -> Result<Place> {
        match self {
            Self::Instance(backend, name, service) => {
                let instance = Instance::containers_of(backend, name).await?;
                let services = instance.apps().map(|app| app.service.parse());
                Ok(Place {
                    backend: backend.clone(),
                    name: name.clone(),
                    service: instance.app(service.as_ref())?.service.parse()?,
                    services: services.collect::<Result<_>>()?,
                })
            }
            Self::OneOffs(one_offs) => {
                let one_off = sandbox.one_off.lock().await;
                let service = &one_offs.settings.spec.services[0].name;
                Ok(Place {
                    backend: one_offs.backend.clone(),
                    name: one_off.as_ref().context("the sandbox is gone")?.name.clone(),
                    service: service.clone(),
                    services: [service.clone()].into(),
                })
            }
        }
    }

    /// For a client with one command, which attends to the container's end itself.
    pub(crate) async fn open_for(&self, lifetime: Duration) -> Result<AgentSandbox> {
        match self {
            Self::Instance(..) => self.open().await,
            Self::OneOffs(one_offs) => Ok(one_offs.start(lifetime, false).await?.0),
        }
    }
}

impl OneOffs {
    fn new(backend: SharedBackend, settings: MergedSettings, pool: Option<Arc<Pool>>) -> Box<Self> {
        Box::new(Self {
            backend,
            settings,
            template: OnceCell::new(),
            purpose: Purpose::OneOff,
            pool,
            lost: LostChanges::default(),
            shared_hosts: None,
            stopped: CancellationToken::new(),
        })
    }

    async fn open(&self) -> Result<AgentSandbox> {
        let lifetime = Duration::from_secs(self.settings.spec.ttl.seconds());
        let (mut sandbox, began) = self.start(lifetime, true).await?;
        let margin =
            sandbox.workspace.as_ref().map_or(Duration::ZERO, |_| TIME_TO_COPY.min(lifetime / 10));
        sandbox.deadline = sandbox.work_deadline(began + lifetime - margin).await;
        let linger = sandbox.tools.session().linger();
        let ready = linger.map(|linger| sandbox.attend_the_end(linger, self.stopped.clone()));
        sandbox.closed_unless(ready).await
    }

    /// A container that has the workspace, and when its `lifetime` began. For a client that `stays`,
    /// that is watched.
    async fn start(&self, lifetime: Duration, stays: bool) -> Result<(AgentSandbox, Instant)> {
        let mut mirror = Mirror::of(&self.settings.spec)?;
        let (began, one_off) = match &self.pool {
            Some(pool) => pool.take(&self.settings, lifetime).await?,
            None => {
                let prepare = || OneOffTemplate::new(&self.backend, self.settings.clone());
                let template = self.template.get_or_try_init(prepare).await?;
                (Instant::now(), template.start(self.purpose, lifetime).await?)
            }
        };
        if let Some(mirror) = &mut mirror {
            mirror.set_container(
                &one_off.name,
                &one_off.record.placeholders,
                &self.settings.variables,
            );
        }
        let (session, name) = (one_off.session.clone(), one_off.name.clone());
        let workspace =
            mirror.map(|it| Arc::new(SyncedWorkspace::new(session.clone(), it, self.lost.clone())));
        let sandbox = AgentSandbox {
            workspace,
            one_off: Some(one_off).into(),
            ..AgentSandbox::new(Sandbox::new(session))
        };
        let ready = async {
            if let Some(shared) = &self.shared_hosts {
                // It asks twice a second, and the replies on the one-off's own channel are logged.
                shared.add(self.backend.open_control(&name).await?, self.configured_hosts()).await;
            }
            match &sandbox.workspace {
                Some(workspace) => workspace.send_first(stays).await,
                None => Ok(()),
            }
        };
        let ready = ready.await;
        Ok((sandbox.closed_unless(ready).await?, began))
    }

    fn configured_hosts(&self) -> BTreeSet<String> {
        self.settings.spec.hosts().iter().map(ToString::to_string).collect()
    }
}
