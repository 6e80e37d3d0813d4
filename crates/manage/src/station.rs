//! A container as a long-lived client uses it: a session, a Python session and a workspace.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::instance::Instance;
use crate::launch::oneoff::{OneOff, Template};
use crate::session::Session;
use crate::settings::{Flags, Settings};
use crate::spec::{InstanceName, ServiceName};
use crate::tools::{Evaluation, Repl, Sandbox};
use crate::ui;
use crate::workspace::{self, Changes, Mirror};

const TIME_TO_COPY: Duration = Duration::from_secs(60);

/// Where stations come from.
pub(crate) enum Source {
    Instance(Engine, InstanceName, Option<ServiceName>),
    Fresh(Box<Fresh>),
}

pub(crate) struct Fresh {
    engine: Engine,
    settings: Settings,
    /// Made on first use, as an MCP host will not wait with its handshake for an image's build.
    template: OnceCell<Template>,
}

pub(crate) struct Station {
    pub(crate) sandbox: Sandbox,
    repl: Mutex<Repl>,
    mirror: Option<Mutex<Mirror>>,
    /// `None` in an instance, which is not ours to end.
    one_off: Mutex<Option<OneOff>>,
    /// When work must end: at the container's deadline, less the time to copy a workspace back.
    deadline: Option<Instant>,
}

/// What came of a call that may have changed files.
pub(crate) struct Applied<T> {
    pub(crate) value: T,
    /// `None` without a workspace.
    pub(crate) changes: Result<Option<Changes>>,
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

    pub(crate) async fn fresh(flags: &Flags) -> Result<Self> {
        let settings = Settings::for_one_off(flags).await?;
        settings.spec.workspace.as_deref().map(workspace::check).transpose()?;
        let engine = Engine::connect().await?;
        Ok(Self::Fresh(Fresh { engine, settings, template: OnceCell::new() }.into()))
    }

    pub(crate) fn is_fresh(&self) -> bool {
        matches!(self, Self::Fresh(_))
    }

    pub(crate) fn has_workspace(&self) -> bool {
        matches!(self, Self::Fresh(fresh) if fresh.settings.spec.workspace.is_some())
    }

    pub(crate) async fn open(&self) -> Result<Station> {
        match self {
            Self::Instance(engine, name, service) => Ok(Station::new(
                Instance::find(engine, name).await?.session(service.as_ref()).await?,
            )),
            Self::Fresh(fresh) => fresh.start().await,
        }
    }
}

impl Fresh {
    async fn start(&self) -> Result<Station> {
        let spec = &self.settings.spec;
        let mirror = Mirror::of(spec)?;
        let prepare = || Template::new(&self.engine, self.settings.clone());
        let template = self.template.get_or_try_init(prepare).await?;

        let lifetime = Duration::from_secs(spec.ttl.seconds());
        let margin = mirror.as_ref().map_or(Duration::ZERO, |_| TIME_TO_COPY.min(lifetime / 10));
        let deadline = Some(Instant::now() + lifetime - margin);
        let one_off = template.start(lifetime).await?;
        let bare = Station::new(one_off.session.clone());
        let station = Station {
            mirror: mirror.map(Mutex::new),
            one_off: Some(one_off).into(),
            deadline,
            ..bare
        };
        let sent = station.send().await;
        if sent.is_err() {
            station.close().await;
        }
        sent.map(|()| station)
    }
}

impl Station {
    /// Runs something that only reads, on the host's latest files.
    pub(crate) async fn look<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.send().await?;
        let work = async {
            let Some(deadline) = self.deadline else { return work.await };
            let expired = || anyhow!("the sandbox reached its deadline");
            ensure!(Instant::now() < deadline, expired());
            timeout_at(deadline, work).await.map_err(|_| expired())?
        };
        cancel.run_until_cancelled(work).await.ok_or(anyhow!("the call was cancelled"))?
    }

    /// Like [`look`](Self::look), and applies the changes back however the work ends. Only the
    /// work can be cancelled, since half a copy is worse than a whole one.
    pub(crate) async fn change<T>(
        &self,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Applied<T>> {
        let value = self.look(cancel, work).await;
        if value.is_err()
            && let Err(error) = self.apply_back_unasked().await
        {
            ui::warn(format!("{error:#}"));
        }
        Ok(Applied { value: value?, changes: self.apply_back().await })
    }

    /// Calls take turns, as they share one interpreter.
    pub(crate) async fn evaluate(&self, code: &str, timeout: Duration) -> Result<Evaluation> {
        self.repl.lock().await.run(code, timeout).await
    }

    async fn send(&self) -> Result<()> {
        if let Some(mirror) = &self.mirror {
            mirror.lock().await.send(self.sandbox.session()).await?;
        }
        Ok(())
    }

    /// For when no result will carry the report, which is made only once.
    pub(crate) async fn apply_back_unasked(&self) -> Result<()> {
        self.apply_back().await?.iter().flat_map(Changes::problems).for_each(ui::warn);
        Ok(())
    }

    async fn apply_back(&self) -> Result<Option<Changes>> {
        let Some(mirror) = &self.mirror else { return Ok(None) };
        mirror.lock().await.apply_back(self.sandbox.session()).await.map(Some)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sandbox.session().is_closed()
    }

    pub(crate) fn will_last(&self, span: Duration) -> bool {
        !self.is_closed() && self.deadline.is_none_or(|deadline| Instant::now() + span < deadline)
    }

    /// Removes a container of our own.
    pub(crate) async fn close(&self) {
        if let Some(one_off) = self.one_off.lock().await.take()
            && let Err(error) = one_off.finish().await
        {
            ui::warn(format!("cannot remove a container ({error:#}); `manage gc` tries again"));
        }
    }

    fn new(session: Session) -> Self {
        let sandbox = Sandbox::new(session);
        Self {
            repl: Mutex::new(sandbox.repl()),
            sandbox,
            mirror: None,
            one_off: Mutex::default(),
            deadline: None,
        }
    }
}
