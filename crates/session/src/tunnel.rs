//! A connection to a port inside the container.

use anyhow::Result;
use session_protocol::{CallEvent, Receiver, Request, Sender, Stream};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Session, decode};

/// Dropping `output` closes the connection.
pub struct Tunnel {
    pub input: Sender,
    pub output: TunnelOutput,
}

pub struct TunnelOutput(Receiver);

impl Session {
    pub fn connect(&self, port: u16) -> Result<Tunnel> {
        let (input, output) = self.client.call(&Request::Connect(port))?;
        Ok(Tunnel { input, output: TunnelOutput(output) })
    }
}

impl TunnelOutput {
    /// Returns once both sides have finished.
    pub async fn copy_to(mut self, client: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        loop {
            match self.0.next().await? {
                CallEvent::Data(Stream::Results, _) => client.shutdown().await?,
                CallEvent::Data(_, data) => client.write_all(&data).await?,
                CallEvent::End(reply) => return decode(&reply),
            }
        }
    }
}
