//! A two-way byte stream to a program of ours in a container.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backend::Duplex;
use bollard::container::LogOutput;
use bollard::errors::Error as EngineError;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::AttachContainerOptions;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio_util::io::StreamReader;
use wire::layout::PADDOCK_UID;

use super::Engine;
use super::containers::Lifetime;
use crate::containers::ContainerSpec;

impl Engine {
    /// Runs `argv` in the container as Paddock's own user.
    pub(crate) async fn exec_stream(&self, container: &str, argv: &[&str]) -> Result<Duplex> {
        let config = ExecConfig {
            cmd: Some(argv.iter().map(ToString::to_string).collect()),
            user: Some(format!("{PADDOCK_UID}:{PADDOCK_UID}")),
            working_dir: Some("/".to_owned()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let started = async {
            let exec = self.docker.create_exec(container, config).await?;
            self.docker.start_exec(&exec.id, None).await
        };
        match started.await.with_context(|| format!("cannot reach into {container}"))? {
            StartExecResults::Attached { output, input } => Ok(duplex(output, input)),
            StartExecResults::Detached => bail!("the engine did not attach to {container}"),
        }
    }

    /// Creates and starts a container that lives on its stdin, so that it ends and is removed even if
    /// `manage` is killed.
    pub(crate) async fn run_attached(
        &self,
        container: &ContainerSpec,
        with_output: bool,
    ) -> Result<Duplex> {
        let name = self.create(container, Lifetime::WhileAttached).await?;
        match self.start_attached(&name, with_output).await {
            Err(error) => self.then_remove(&name, Err(error)).await,
            started => started,
        }
    }

    /// Runs a container of ours that prints JSON and ends.
    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        container: &ContainerSpec,
        patience: Duration,
    ) -> Result<T> {
        let (mut stream, mut answer) = (self.run_attached(container, true).await?, Vec::new());
        let read = tokio::time::timeout(patience, stream.reader.read_to_end(&mut answer)).await;
        let read = read.map_err(|_| anyhow!("it takes too long")).and_then(|read| Ok(read?));
        self.then_remove(&container.container_name, read).await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Attaches to a created container, then starts it. Output that nobody reads would block it.
    pub(crate) async fn start_attached(
        &self,
        container: &str,
        with_output: bool,
    ) -> Result<Duplex> {
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: with_output,
            stderr: with_output,
            ..AttachContainerOptions::default()
        };
        let attached = self.docker.attach_container(container, Some(options)).await?;
        self.start(container).await?;
        Ok(duplex(attached.output, attached.input))
    }
}

fn duplex(
    output: BoxStream<'static, Result<LogOutput, EngineError>>,
    writer: Pin<Box<dyn AsyncWrite + Send>>,
) -> Duplex {
    let chunks = output.map(|chunk| match chunk {
        Ok(LogOutput::StdErr { message }) => {
            Err(io::Error::other(String::from_utf8_lossy(&message).trim().to_owned()))
        }
        other => other.map(LogOutput::into_bytes).map_err(io::Error::other),
    });
    Duplex { reader: Box::pin(StreamReader::new(chunks)), writer }
}
