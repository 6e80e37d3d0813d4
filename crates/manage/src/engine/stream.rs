//! A two-way byte stream to a program of ours in a container.

use std::io;
use std::pin::Pin;

use anyhow::{Context, Result, bail};
use bollard::container::LogOutput;
use bollard::errors::Error as EngineError;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::AttachContainerOptions;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::StreamReader;
use wire::layout::PADDOCK_UID;

use super::Engine;

pub(crate) struct Stream {
    /// The program's stdout. What it writes to stderr arrives as a read error.
    pub(crate) reader: Pin<Box<dyn AsyncRead + Send>>,
    pub(crate) writer: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Engine {
    /// Runs `argv` in the container as Paddock's own user.
    pub(crate) async fn exec_stream(&self, container: &str, argv: &[&str]) -> Result<Stream> {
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
            StartExecResults::Attached { output, input } => Ok(Stream::new(output, input)),
            StartExecResults::Detached => bail!("the engine did not attach to {container}"),
        }
    }

    /// Attaches to a created container, then starts it. Output that nobody reads would block it.
    pub(crate) async fn start_attached(
        &self,
        container: &str,
        with_output: bool,
    ) -> Result<Stream> {
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: with_output,
            stderr: with_output,
            ..AttachContainerOptions::default()
        };
        let attached = self.docker.attach_container(container, Some(options)).await?;
        self.start(container).await?;
        Ok(Stream::new(attached.output, attached.input))
    }
}

impl Stream {
    fn new(
        output: BoxStream<'static, Result<LogOutput, EngineError>>,
        writer: Pin<Box<dyn AsyncWrite + Send>>,
    ) -> Self {
        let chunks = output.map(|chunk| match chunk {
            Ok(LogOutput::StdErr { message }) => {
                Err(io::Error::other(String::from_utf8_lossy(&message).trim().to_owned()))
            }
            other => other.map(LogOutput::into_bytes).map_err(io::Error::other),
        });
        Self { reader: Box::pin(StreamReader::new(chunks)), writer }
    }
}
