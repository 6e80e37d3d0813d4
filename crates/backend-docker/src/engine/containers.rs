//! Creating, waiting for and removing single containers. Whatever Compose does not make is made here.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backend::{ByteStream, Lent, LogQuery};
use bollard::container::LogOutput;
use bollard::errors::Error as EngineError;
use bollard::models::ContainerStateStatusEnum::{DEAD, REMOVING};
use bollard::models::{ContainerState, NetworkConnectRequest};
use bollard::query_parameters::{CreateContainerOptions, LogsOptions, RemoveContainerOptions};
use futures_util::{StreamExt, TryStreamExt};

use super::errors::{found, has_status};
use super::{Engine, TIMEOUT};
use crate::containers::{ContainerSpec, Mount};

impl Engine {
    /// Creates a container without Compose, from the same description. Returns its name.
    pub(crate) async fn create(
        &self,
        container: &ContainerSpec,
        lifetime: Lifetime,
    ) -> Result<String> {
        let name = container.container_name.clone();
        let mut body = container.create_body();
        let attached = lifetime == Lifetime::WhileAttached;
        body.open_stdin = Some(attached);
        body.stdin_once = Some(attached);
        body.attach_stdin = Some(attached);
        body.host_config.get_or_insert_default().auto_remove = Some(attached);

        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        // The engine fills a new volume from the image as it creates the container.
        let fills = container.volumes.iter().any(Mount::is_filled_from_image);
        let client = if fills { self.bulk() } else { self.docker.clone() };
        let created = client.create_container(Some(options), body).await;
        created.with_context(|| format!("cannot create {name}"))?;
        // Before API 1.44, a container is created with one network only.
        for (network, endpoint) in container.endpoints().skip(1) {
            let request =
                NetworkConnectRequest { container: name.clone(), endpoint_config: Some(endpoint) };
            self.docker.connect_network(&network, request).await?;
        }
        Ok(name)
    }

    pub(crate) async fn start(&self, container: &str) -> Result<()> {
        let started = self.docker.start_container(container, None).await;
        started.with_context(|| format!("cannot start {container}"))
    }

    /// Lends `work` the name of a container that is not started, and removes it afterwards.
    pub(crate) async fn with_container<T, Work: Future<Output = Result<T>>>(
        &self,
        container: &ContainerSpec,
        work: impl FnOnce(String) -> Work,
    ) -> Result<T> {
        let name = self.create(container, Lifetime::UntilRemoved).await?;
        self.then_remove(&name, work(name.clone()).await).await
    }

    /// `value`, with the means to remove the container that it needs.
    pub(crate) fn lend<T>(&self, value: T, container: String) -> Lent<T> {
        let engine = self.clone();
        Lent {
            value,
            give_back: Box::pin(async move { engine.remove_container(&container).await }),
        }
    }

    /// A failure of the work that gave `outcome` comes before one of the removal.
    pub(crate) async fn then_remove<T>(&self, container: &str, outcome: Result<T>) -> Result<T> {
        let removed = self.remove_container(container).await;
        outcome.and_then(|value| removed.map(|()| value))
    }

    /// Runs a container of ours to its end and removes it. A failure carries its output.
    pub(crate) async fn run_to_end(&self, container: &ContainerSpec) -> Result<()> {
        let run = |name: String| async move {
            self.start(&name).await?;
            let code = tokio::time::timeout(TIMEOUT, self.exit_code(&name)).await;
            if code.with_context(|| format!("{name} did not finish"))?? != 0 {
                let output: Vec<_> = self.output(&name, LogQuery::default()).try_collect().await?;
                bail!("{}", String::from_utf8_lossy(&output.concat()).trim());
            }
            Ok(())
        };
        self.with_container(container, run).await
    }

    /// Waits until the container is not running.
    pub(crate) async fn exit_code(&self, container: &str) -> Result<i64> {
        match self.bulk().wait_container(container, None).next().await {
            Some(Ok(response)) => Ok(response.status_code),
            Some(Err(EngineError::DockerContainerWaitError { code, .. })) => Ok(code),
            Some(Err(error)) => Err(error.into()),
            None => bail!("the engine stopped reporting on {container}"),
        }
    }

    /// `None` if the container is gone, or on its way there.
    pub(crate) async fn state_of(&self, container: &str) -> Result<Option<ContainerState>> {
        let inspected = found(self.docker.inspect_container(container, None).await)?;
        let state = inspected.and_then(|container| container.state);
        Ok(state.filter(|state| !matches!(state.status, Some(REMOVING | DEAD))))
    }

    pub(crate) fn output(&self, container: &str, query: LogQuery) -> ByteStream {
        let LogQuery { follow, last_lines, stdout_only } = query;
        let tail = last_lines.map_or("all".to_owned(), |lines| lines.to_string());
        let options =
            LogsOptions { follow, tail, stdout: true, stderr: !stdout_only, ..Default::default() };
        let client = if follow { self.bulk() } else { self.docker.clone() };
        client
            .logs(container, Some(options))
            .map_ok(LogOutput::into_bytes)
            .map_err(io::Error::other)
            .boxed()
    }

    /// Kills and removes the container, with its anonymous volumes. Returns once it is gone.
    pub(crate) async fn remove_container(&self, container: &str) -> Result<()> {
        const PAUSE: Duration = Duration::from_millis(20);
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        for _ in 0..TIMEOUT.div_duration_f32(PAUSE) as u32 {
            match found(self.docker.remove_container(container, Some(options.clone())).await) {
                // Something else is removing it, and the engine has no request that waits for that.
                Err(error) if has_status(&error, 409) => tokio::time::sleep(PAUSE).await,
                other => {
                    return other.map(drop).with_context(|| format!("cannot remove {container}"));
                }
            }
        }
        bail!("the engine never finished removing {container}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    UntilRemoved,
    /// Its stdin closes when the client that attached is gone, and it is removed when it exits.
    WhileAttached,
}
