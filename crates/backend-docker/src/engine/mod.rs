//! The connection to the engine, and the requests that the other modules are made of.

mod archive;
mod compose;
mod containers;
mod endpoint;
pub(crate) mod errors;
mod locks;
mod stream;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use backend::Programs;
use bollard::Docker;
use bollard::models::SystemInfo;
use tokio::process::Command;
use tokio::sync::OnceCell;

use self::compose::Compose;
pub(crate) use self::compose::{ComposeUp, literal_yaml};
pub use self::compose::{client_version, compose_version, read_compose};
pub(crate) use self::containers::Lifetime;
use self::endpoint::Endpoint;

/// How long the engine may take to answer an ordinary request.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// For requests that are answered only when a whole image or volume has been written.
const BULK_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone)]
pub struct Engine {
    pub(crate) docker: Docker,
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) programs: Programs,
    info: Arc<OnceCell<(SystemInfo, Instant)>>,
    compose: OnceCell<Compose>,
}

impl Engine {
    /// To the engine that `docker` would use.
    pub async fn connect(programs: Programs) -> Result<Self> {
        report::error::set_foreign_remedy(errors::remedy);
        let endpoint = Endpoint::current().await?;
        // bollard names no version of the API in its requests, so there is none to negotiate.
        let docker = async {
            let docker = endpoint.client()?.with_timeout(GREETING_TIMEOUT);
            docker.ping().await.map(|_| docker)
        };
        let docker = docker.await.map_err(|error| endpoint.explain(error))?.with_timeout(TIMEOUT);
        Ok(Self {
            docker,
            endpoint: Arc::new(endpoint),
            programs,
            info: Arc::default(),
            compose: OnceCell::new(),
        })
    }

    /// The client for requests whose time grows with the data.
    pub(crate) fn bulk(&self) -> Docker {
        self.docker.clone().with_timeout(BULK_TIMEOUT)
    }

    /// `docker`, aimed at this engine. It ends with us, and the engine then ends its build or pull.
    pub(crate) fn docker_client(&self) -> Command {
        let mut command = host::process::command("docker");
        self.endpoint.aim(&mut command);
        host::linux::end_with_us(&mut command);
        command
    }

    pub(crate) async fn info(&self) -> Result<&SystemInfo> {
        Ok(&self.timed_info().await?.0)
    }

    /// Unix seconds by the engine's clock, which is the one that containers keep deadlines by.
    pub(crate) async fn clock(&self) -> Result<u64> {
        let now = if self.endpoint.is_local() {
            SystemTime::now()
        } else {
            let (info, asked) = self.timed_info().await?;
            let text = info.system_time.as_deref().unwrap_or_default();
            let time: jiff::Timestamp =
                text.parse().with_context(|| format!("the engine gave its time as {text:?}"))?;
            SystemTime::try_from(time)? + asked.elapsed()
        };
        Ok(now.duration_since(UNIX_EPOCH)?.as_secs())
    }

    pub(crate) async fn is_rootless(&self) -> Result<bool> {
        Ok(self.info().await?.security_options.iter().flatten().any(|it| it == "name=rootless"))
    }

    async fn timed_info(&self) -> Result<&(SystemInfo, Instant)> {
        let ask = async || anyhow::Ok((self.docker.info().await?, Instant::now()));
        self.info.get_or_try_init(ask).await.context("cannot ask the engine about itself")
    }
}
