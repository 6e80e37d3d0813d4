//! The client of a container's supervisor. Everything that it receives is untrusted.

mod deadline;
mod files;
mod job;
mod process;
mod tunnel;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use session_protocol::{
    CallEvent, CappedLimits, Client, Consumption, End, Failure, MAX_CHECK_OUTPUT, Receiver,
    Release, Request, Status,
};
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::deadline::WorkDeadline;
pub use self::files::{Found, KnownTree};
pub use self::job::{Attachment, JobOutput};
pub use self::process::{Captured, DEFAULT_OUTPUT_LIMIT, Output, Process, ProcessOutput};
pub use self::tunnel::{Tunnel, TunnelOutput};

/// How long the supervisor may take over what it answers at once, on a host that is very busy.
const PATIENCE: Duration = Duration::from_secs(30);

/// Calls may run concurrently, and dropping one cancels it inside the sandbox. An error that the
/// supervisor reported is a [`Failure`].
#[derive(Clone)]
pub struct Session {
    client: Client,
}

/// Every process of the container but its supervisor is stopped while this lives.
pub struct Paused {
    _call: Receiver,
}

/// While this lives, a container that comes to its end waits a few seconds, and serves its files.
pub struct Linger(Receiver);

impl Session {
    pub async fn open(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Self> {
        let client = promptly(Client::connect(reader, writer)).await?;
        Ok(Self { client: client.context("cannot reach the sandbox's supervisor")? })
    }

    /// Starts the app. A second release changes nothing.
    pub async fn release(&self, release: Release) -> Result<CappedLimits> {
        let capped: Option<_> = promptly(self.ask(&Request::Release(release))).await??;
        Ok(capped.unwrap_or_default())
    }

    /// For an app with no network, before its `egress` is provisioned.
    pub async fn lend_sockets(&self) -> Result<()> {
        promptly(self.ask(&Request::LendSockets)).await?
    }

    pub async fn status(&self) -> Result<Status> {
        let mut status: Status = promptly(self.ask(&Request::Status)).await??;
        if let Some(check) = status.health.as_mut().and_then(|it| it.last_check.as_mut()) {
            check.output = check.output.chars().take(MAX_CHECK_OUTPUT).collect();
        }
        Ok(status)
    }

    pub async fn consumption(&self) -> Result<Consumption> {
        promptly(self.ask(&Request::Consumption)).await?
    }

    pub async fn wait_port(&self, port: u16) -> Result<()> {
        self.ask(&Request::WaitPort(port)).await
    }

    pub async fn pause(&self) -> Result<Paused> {
        let (_, mut call) = self.client.call(&Request::Pause)?;
        promptly(call.next()).await??;
        Ok(Paused { _call: call })
    }

    /// Moves a one-off's deadline, and returns the new one in Unix seconds.
    pub async fn extend(&self, seconds: u64) -> Result<u64> {
        promptly(self.ask(&Request::Extend { seconds })).await?
    }

    /// Waits until the commands that were dropped have cleaned up and gone.
    pub async fn settle(&self) -> Result<()> {
        promptly(self.ask(&Request::Settle)).await?
    }

    pub fn linger(&self) -> Result<Linger> {
        Ok(Linger(self.client.call(&Request::Linger)?.1))
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        reply(&mut self.client.call(request)?.1).await
    }
}

impl Linger {
    /// Fails if the container goes without warning.
    pub async fn end(&mut self) -> Result<End> {
        match self.0.next().await? {
            CallEvent::Data(_, cause) => serde_json::from_slice(&cause).map_err(|_| malformed()),
            CallEvent::End(_) => Err(malformed()),
        }
    }
}

async fn promptly<T>(call: impl Future<Output = T>) -> Result<T> {
    let late = |_| anyhow!("the sandbox's supervisor did not answer in {} s", PATIENCE.as_secs());
    tokio::time::timeout(PATIENCE, call).await.map_err(late)
}

/// Waits for the reply to a call that has no output.
async fn reply<T: DeserializeOwned>(receiver: &mut Receiver) -> Result<T> {
    match receiver.next().await? {
        CallEvent::End(reply) => decode(&reply),
        CallEvent::Data(..) => Err(malformed()),
    }
}

fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    let reply: Result<T, Failure> = serde_json::from_slice(reply).map_err(|_| malformed())?;
    // The message quotes names from the sandbox, and ends up on a terminal.
    reply.map_err(|it| Failure::new(it.kind, it.message.replace(char::is_control, " ")).into())
}

fn malformed() -> anyhow::Error {
    session_protocol::Error::Broken("reply").into()
}
