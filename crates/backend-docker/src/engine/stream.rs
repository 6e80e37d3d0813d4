//! A two-way byte stream to a program of ours in a container.

use std::future::ready;
use std::pin::Pin;
use std::time::Duration;
use std::{io, mem};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backend::Duplex;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error as EngineError;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::AttachContainerOptions;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use model::Owner;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio_util::io::StreamReader;
use wire::layout::{ROOT_IS_OPEN, SUPERVISOR};

use super::containers::Lifetime;
use super::{Engine, TIMEOUT};
use crate::containers::ContainerSpec;

/// No more of a program's stderr is held while its line has no end.
const MAX_REASON: usize = 4096;
/// What `runsc exec` says in the program's place.
const GVISOR_IS_GONE: &str = "containerManager.WaitPID";
const GVISOR_WAS_KILLED: &str =
    "gVisor has ended, which it does as a whole if it runs out of memory; --memory allows more";

impl Engine {
    /// Runs `argv` in the container as Paddock's own user.
    pub(crate) async fn exec_stream(&self, container: &str, argv: &[&str]) -> Result<Duplex> {
        self.exec_as(Owner::PADDOCK, container, argv).await
    }

    /// Lets the app make files in `/`, whose mode no image can set. Root owns it, and so needs no
    /// capability for this. The app must not have been released.
    pub(crate) async fn open_root(&self, container: &str) -> Result<()> {
        let opened = async {
            let mut stream =
                self.exec_as(Owner::ROOT, container, &[SUPERVISOR, "open-root"]).await?;
            let mut answer = String::new();
            tokio::time::timeout(TIMEOUT, stream.reader.read_to_string(&mut answer)).await??;
            ensure!(answer == ROOT_IS_OPEN, "{answer:.200}");
            Ok(())
        };
        opened.await.with_context(|| format!("cannot make / writable in {container}"))
    }

    async fn exec_as(&self, user: Owner, container: &str, argv: &[&str]) -> Result<Duplex> {
        let config = ExecConfig {
            cmd: Some(argv.iter().map(ToString::to_string).collect()),
            user: Some(user.to_string()),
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
        let attached = self.attach_and_start(container, with_output, with_output).await?;
        Ok(duplex(attached.output, attached.input))
    }

    /// The same for a program that replies on stderr, since its stdout is a log.
    pub(crate) async fn start_replying_on_stderr(&self, container: &str) -> Result<Duplex> {
        let attached = self.attach_and_start(container, false, true).await?;
        let replies = attached.output.map_ok(LogOutput::into_bytes).map_err(io::Error::other);
        Ok(Duplex { reader: Box::pin(StreamReader::new(replies)), writer: attached.input })
    }

    async fn attach_and_start(
        &self,
        container: &str,
        stdout: bool,
        stderr: bool,
    ) -> Result<AttachContainerResults> {
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout,
            stderr,
            ..Default::default()
        };
        let attached = self.docker.attach_container(container, Some(options)).await?;
        self.start(container).await.map(|()| attached)
    }
}

fn duplex(
    output: BoxStream<'static, Result<LogOutput, EngineError>>,
    writer: Pin<Box<dyn AsyncWrite + Send>>,
) -> Duplex {
    Duplex { reader: Box::pin(StreamReader::new(stdout_of(output))), writer }
}

/// A line on stderr is the program's reason to give up, and fails the stream. The engine passes
/// on each write by itself, so the line can come in pieces.
fn stdout_of(
    output: impl Stream<Item = Result<LogOutput, EngineError>>,
) -> impl Stream<Item = io::Result<Bytes>> {
    let mut reason = Vec::new();
    output.map(Some).chain(stream::iter([None])).filter_map(move |chunk| {
        match chunk {
            Some(Ok(LogOutput::StdErr { message })) => {
                reason.extend(message);
                if !reason.ends_with(b"\n") && reason.len() < MAX_REASON {
                    return ready(None);
                }
            }
            Some(other) => {
                return ready(Some(other.map(LogOutput::into_bytes).map_err(io::Error::other)));
            }
            None if reason.is_empty() => return ready(None),
            None => {}
        }
        let reason = String::from_utf8_lossy(&mem::take(&mut reason)).trim().to_owned();
        let reason =
            if reason.contains(GVISOR_IS_GONE) { GVISOR_WAS_KILLED.into() } else { reason };
        ready(Some(Err(io::Error::other(reason))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the reader gets for these writes to stderr, which follow one to stdout.
    async fn read(writes: &[&str]) -> Vec<Result<Bytes, String>> {
        let stdout = LogOutput::StdOut { message: "answer".into() };
        let stderr = writes.iter().map(|it| LogOutput::StdErr { message: it.to_string().into() });
        let output = stream::iter([stdout].into_iter().chain(stderr).map(Ok));
        stdout_of(output).map(|chunk| chunk.map_err(|error| error.to_string())).collect().await
    }

    #[tokio::test]
    async fn a_reason_arrives_whole_however_it_was_written() {
        let expected = [Ok("answer".into()), Err("paddock: no room".to_owned())];
        assert_eq!(read(&["paddock: no room\n"]).await, expected);
        assert_eq!(read(&["paddock: ", "no room", "\n"]).await, expected);
        assert_eq!(read(&["paddock: ", "no room"]).await, expected);
        assert_eq!(read(&[]).await, expected[..1]);
    }

    #[tokio::test]
    async fn a_reason_without_an_end_is_cut_off() {
        assert_eq!(read(&["x"; 3 * MAX_REASON]).await[1], Err("x".repeat(MAX_REASON)));
    }
}
