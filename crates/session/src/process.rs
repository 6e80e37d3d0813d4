//! Commands, captured or streamed.

use std::future;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use serde::{Serialize, Serializer};
use session_protocol::{CallEvent, Exec, Exit, Receiver, Request, Sender, Stream};

use super::{PATIENCE, Session, decode};

pub const DEFAULT_OUTPUT_LIMIT: u64 = 1 << 20;

/// What a command printed and how it ended. In JSON the output is text, with U+FFFD for bytes
/// that are not UTF-8.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Captured {
    #[serde(serialize_with = "as_text")]
    pub stdout: Vec<u8>,
    #[serde(serialize_with = "as_text")]
    pub stderr: Vec<u8>,
    /// 128 plus the number of a fatal signal, 124 after a timeout, 127 for a missing program.
    pub exit_code: i32,
    pub timed_out: bool,
    /// Whether a stream was cut at the limit.
    pub truncated: bool,
    /// Whether the command failed and the kernel killed a process for want of memory meanwhile.
    pub out_of_memory: bool,
}

/// A running command. Dropping `output` kills it and all its descendants.
pub struct Process {
    pub input: Sender,
    pub output: ProcessOutput,
}

pub struct ProcessOutput(Receiver);

pub enum Output {
    Data(Stream, Bytes),
    /// The last of a command.
    Exit(Exit),
}

impl Session {
    pub async fn execute(&self, mut exec: Exec, stdin: &[u8]) -> Result<Captured> {
        let limit = *exec.output_limit.get_or_insert(DEFAULT_OUTPUT_LIMIT);
        let timeout = exec.timeout;
        let Process { input, output } = self.spawn(exec)?;
        let feed = async {
            // The command is free to end without reading.
            if input.send(Stream::Stdin, stdin).await.is_ok() {
                input.end_input();
            }
            let Some(timeout) = timeout else { return future::pending().await };
            tokio::time::sleep(timeout.saturating_add(PATIENCE)).await;
            anyhow!("the sandbox's supervisor did not end the command at its timeout")
        };
        let mut captured = Captured::default();
        let exit = tokio::select! {
            exit = output.capture(&mut captured, limit) => exit?,
            error = feed => return Err(error),
        };
        Ok(captured.ended(exit))
    }

    pub fn spawn(&self, exec: Exec) -> Result<Process> {
        let (input, output) = self.client.call(&Request::Exec(exec))?;
        Ok(Process { input, output: ProcessOutput(output) })
    }
}

impl ProcessOutput {
    /// Loses nothing if it is dropped while it waits.
    pub async fn next(&mut self) -> Result<Output> {
        Ok(match self.0.next().await? {
            CallEvent::Data(stream, data) => Output::Data(stream, data),
            CallEvent::End(reply) => Output::Exit(decode(&reply)?),
        })
    }

    /// Keeps `limit` bytes of each stream, however much is sent.
    pub async fn capture(mut self, captured: &mut Captured, limit: u64) -> Result<Exit> {
        loop {
            match self.next().await? {
                Output::Data(stream, data) => captured.add(stream, &data, limit),
                Output::Exit(exit) => return Ok(exit),
            }
        }
    }
}

impl Captured {
    #[doc(hidden)]
    pub fn ended(self, Exit { code, timed_out, truncated, out_of_memory }: Exit) -> Self {
        let truncated = truncated || self.truncated;
        Self { exit_code: code.into(), timed_out, truncated, out_of_memory, ..self }
    }

    #[doc(hidden)]
    pub fn add(&mut self, stream: Stream, data: &[u8], limit: u64) {
        let kept = if stream == Stream::Stderr { &mut self.stderr } else { &mut self.stdout };
        let room = limit.saturating_sub(kept.len() as u64).min(data.len() as u64) as usize;
        kept.extend_from_slice(&data[..room]);
        self.truncated |= room < data.len();
    }
}

fn as_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}
