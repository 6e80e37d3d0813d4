//! The job: a command that goes on when its client has left.

use anyhow::Result;
use bytes::Bytes;
use session_protocol::{CallEvent, Exec, Parting, Receiver, Request, Sender, Stream, TerminalSize};

use super::{Session, decode, malformed, promptly};

/// Dropping it detaches, and the job goes on.
pub struct Attachment {
    pub input: Sender,
    output: Receiver,
}

pub enum JobOutput {
    Data(Stream, Bytes),
    /// The last of an attachment.
    Parting(Parting),
}

impl Session {
    pub async fn begin_detached(&self, command: Exec) -> Result<()> {
        promptly(self.ask(&Request::Begin { command, attached: false })).await?
    }

    pub fn begin(&self, command: Exec) -> Result<Attachment> {
        self.attachment(&Request::Begin { command, attached: true })
    }

    /// With a size, the job's screen comes first. With none, the output is that of the log.
    pub fn attach(&self, size: Option<TerminalSize>) -> Result<Attachment> {
        self.attachment(&Request::Attach(size))
    }

    fn attachment(&self, request: &Request) -> Result<Attachment> {
        let (input, output) = self.client.call(request)?;
        Ok(Attachment { input, output })
    }
}

impl Attachment {
    pub async fn next(&mut self) -> Result<JobOutput> {
        Ok(match self.output.next().await? {
            CallEvent::Data(stream, data) => JobOutput::Data(stream, data),
            CallEvent::End(reply) => {
                JobOutput::Parting(decode::<Option<_>>(&reply)?.ok_or_else(malformed)?)
            }
        })
    }
}
