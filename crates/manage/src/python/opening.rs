//! From a program's settings to an open sandbox or pool.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use backend::SharedBackend;
use clap::Parser;
use config::Environment;
use config::settings::{Flags, MergedSettings, ProgramSettings, StartRequest};
use host::random;
use model::spec::{InstanceName, ServiceName};
use report::Hint;
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::agent::{AgentSandbox, Place, Pool, SandboxSource, warn_if_left};
use crate::instance::{self, Instance};
use crate::{backends, data, launch};

/// For work that was cancelled. What takes longer is a build or a pull, which may be cut short.
const PATIENCE: Duration = Duration::from_secs(20);
const CANCELLED: &str = "the call was cancelled";

#[derive(Deserialize)]
pub(super) struct Opening {
    name: Option<InstanceName>,
    service: Option<ServiceName>,
    /// An instance is started first. With no name, it lasts only until it is closed.
    start: bool,
    settings: Settings,
}

#[derive(Deserialize)]
pub(super) struct Settings {
    flags: Vec<String>,
    program: ProgramSettings,
    /// The program's, as they were when it made the sandbox.
    folder: Option<PathBuf>,
    environment: Environment,
}

#[derive(Parser)]
#[command(name = "Sandbox", no_binary_name = true)]
struct CommandLine {
    #[command(flatten)]
    flags: Flags,
}

pub(super) struct Opened {
    pub(super) sandbox: AgentSandbox,
    pub(super) source: SandboxSource,
    pub(super) place: Place,
    /// With the sandbox's own keys.
    pub(super) environment: Environment,
    /// It is an instance that goes, with its data, when it is closed.
    pub(super) is_temporary: bool,
}

impl Opening {
    pub(super) async fn open(self, cancel: &CancellationToken) -> Result<Opened> {
        let Self { name, service, start, settings } = self;
        let is_bare = settings.flags.is_empty() && settings.program.is_empty();
        let lists_hosts = settings.program.grants.lists_hosts();
        let (flags, environment) = settings.read()?;
        match name {
            None if !start => {
                ensure!(service.is_none(), "`service` needs a name, or start=True");
                let source = async {
                    let settings = MergedSettings::for_one_off(&flags, backends::READ_COMPOSE);
                    let source = SandboxSource::one_offs(settings.await?).await?;
                    Ok(if lists_hosts { source.with_proxy() } else { source })
                };
                Opened::from_source(source, environment, cancel).await
            }
            None => {
                let (backend, name) =
                    (backends::connect().await?, format!("py-{}", random::suffix()).parse()?);
                let opened = async {
                    let opened =
                        started(&backend, &name, service, flags, environment, cancel).await?;
                    let record = Instance::find(&backend, &name).await?.record().await?;
                    ensure!(
                        record.spec.workspace.is_none(),
                        "an instance's workspace comes back only with `manage pull`, so it needs a name"
                    );
                    Ok(Opened { is_temporary: true, ..opened })
                };
                deleted_unless(&backend, &name, opened.await).await
            }
            Some(name) if start => {
                started(&backends::connect().await?, &name, service, flags, environment, cancel)
                    .await
            }
            Some(name) if is_bare => {
                Opened::from_source(SandboxSource::instance(name, service), environment, cancel)
                    .await
            }
            Some(name) => Err(anyhow!("settings have no effect on connecting to {name}")
                .hint("give start=True to create or resume it with them")),
        }
    }
}

impl Settings {
    fn read(self) -> Result<(Flags, Environment)> {
        // The settings' own paths are absolute. This is for an `@FILE` in a variable.
        self.folder.iter().for_each(|folder| drop(std::env::set_current_dir(folder)));
        let flags = CommandLine::try_parse_from(self.flags).map_err(|error| {
            let message = error.to_string();
            anyhow!("{}", message.lines().next().unwrap_or_default().trim_start_matches("error: "))
        });
        let environment = self.program.grants.over(&self.environment);
        Ok((Flags { program: Some(self.program), ..flags?.flags }, environment))
    }
}

impl Opened {
    pub(super) async fn from_source(
        source: impl Future<Output = Result<SandboxSource>>,
        environment: Environment,
        cancel: &CancellationToken,
    ) -> Result<Self> {
        let open = async {
            let source = Box::pin(source).await?;
            let sandbox = source.open().await?;
            let place = source.place_of(&sandbox).await?;
            let environment = environment.clone();
            Ok(Self { sandbox, source, place, environment, is_temporary: false })
        };
        patiently(cancel, environment.scope(open)).await
    }
}

pub(super) async fn pool(
    size: usize,
    settings: Settings,
    cancel: &CancellationToken,
) -> Result<(Arc<Pool>, Environment)> {
    let (flags, environment) = settings.read()?;
    let prepare = async {
        let settings = MergedSettings::for_one_off(&flags, backends::READ_COMPOSE).await?;
        Pool::new(backends::connect().await?, settings, size).await
    };
    Ok((Arc::new(patiently(cancel, environment.scope(prepare)).await?), environment))
}

pub(super) async fn fork(
    Place { backend, name, service, .. }: &Place,
    new: InstanceName,
    settings: Settings,
    cancel: &CancellationToken,
) -> Result<Opened> {
    let (flags, environment) = settings.read()?;
    environment.scope(data::fork(backend, name, &new)).await?;
    let opened = started(backend, &new, Some(service.clone()), flags, environment, cancel).await;
    deleted_unless(backend, &new, opened).await
}

async fn started(
    backend: &SharedBackend,
    name: &InstanceName,
    service: Option<ServiceName>,
    flags: Flags,
    environment: Environment,
    cancel: &CancellationToken,
) -> Result<Opened> {
    let request = StartRequest { flags, ..StartRequest::default() };
    let interrupted = async {
        cancel.cancelled().await;
        anyhow!(CANCELLED)
    };
    let instance =
        environment.scope(launch::start(backend, name, &request, None, interrupted)).await?;
    let first = instance.apps().filter(|app| app.running).map(|app| &app.service).min();
    let Some(first) = first else {
        instance::stop(backend, name).await?;
        return Err(anyhow!("the command of {name} has already ended")
            .hint("to keep it up, give its file `command: [tail, -f, /dev/null]`"));
    };
    let service = Some(service.map_or_else(|| first.parse(), Ok)?);
    Opened::from_source(SandboxSource::instance(name.clone(), service), environment, cancel).await
}

/// For an instance that the program has never had in hand.
async fn deleted_unless(
    backend: &SharedBackend,
    name: &InstanceName,
    opened: Result<Opened>,
) -> Result<Opened> {
    if opened.is_err() {
        warn_if_left(instance::discard(backend, name).await);
    }
    opened
}

/// Cancelled work goes on for a while, since half of a start would leave parts behind.
async fn patiently<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut work = pin!(work);
    match cancel.run_until_cancelled(&mut work).await {
        Some(done) => done,
        None => timeout(PATIENCE, work).await.context(CANCELLED)?,
    }
}
