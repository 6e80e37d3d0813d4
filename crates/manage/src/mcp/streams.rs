//! Runs a command or Python, and records what it prints however much that is.

use std::time::Duration;

use anyhow::{Context, Result};
use session::{Output, Process};
use session_protocol::{Exec, Exit, Stream};
use tokio::sync::mpsc;

use super::progress::Progress;
use super::recording::Recorder;
use crate::agent::AgentSandbox;
use crate::tools::{Evaluation, shell};

/// How long after the timeout the supervisor may take to end a command.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Streams {
    pub(super) stdout: Recorder,
    pub(super) stderr: Recorder,
}

pub(super) async fn bash(
    sandbox: &AgentSandbox,
    script: &str,
    timeout: Duration,
    progress: &Progress,
) -> Result<(Exit, Streams)> {
    let exec = Exec { argv: shell::bash(script), timeout: Some(timeout), ..Exec::default() };
    let Process { input, mut output } = sandbox.tools.session().spawn(exec)?;
    input.end_input();
    let record = async {
        let mut streams = Streams::default();
        loop {
            match output.next().await? {
                Output::Data(stream, data) => streams.add(stream, &data, progress),
                Output::Exit(exit) => return Ok((exit, streams)),
            }
        }
    };
    tokio::time::timeout(timeout + PATIENCE, record)
        .await
        .ok()
        .context("the sandbox's supervisor did not end the command at its timeout")?
}

pub(super) async fn python(
    sandbox: &AgentSandbox,
    code: &str,
    timeout: Duration,
    progress: &Progress,
) -> Result<(Evaluation, Streams)> {
    let (tap, mut pieces) = mpsc::channel(16);
    let evaluate = async move { sandbox.evaluate(code, timeout, Some(&tap)).await };
    let record = async {
        let mut streams = Streams::default();
        while let Some((stream, data)) = pieces.recv().await {
            streams.add(stream, &data, progress);
        }
        Ok(streams)
    };
    tokio::try_join!(evaluate, record)
}

impl Streams {
    fn add(&mut self, stream: Stream, data: &[u8], progress: &Progress) {
        progress.saw(data);
        if stream == Stream::Stderr { self.stderr.add(data) } else { self.stdout.add(data) }
    }
}
