//! The client of the control channel of `egress`.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use report::Hint;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use wire::egress::{ControlRequest, Description, Reply, UNREADABLE};

use crate::streams::Duplex;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct ControlChannel {
    reader: BufReader<Pin<Box<dyn AsyncRead + Send>>>,
    writer: Pin<Box<dyn AsyncWrite + Send>>,
}

impl ControlChannel {
    pub fn new(Duplex { reader, writer }: Duplex) -> Self {
        Self { reader: BufReader::new(reader), writer }
    }

    pub async fn ask(&mut self, request: &ControlRequest) -> Result<Description> {
        let reply =
            tokio::time::timeout(TIMEOUT, self.exchange(request)).await.map_err(Error::from);
        match reply.flatten().context("egress did not answer")? {
            Err(refusal) if refusal.starts_with(UNREADABLE) => {
                Err(Error::msg(refusal)
                    .hint("an older manage started it; stop it, and start it again"))
            }
            reply => reply.map_err(Error::msg),
        }
    }

    async fn exchange(&mut self, request: &ControlRequest) -> Result<Reply> {
        self.writer.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes()).await?;
        self.writer.flush().await?;
        let mut line = String::new();
        ensure!(self.reader.read_line(&mut line).await? > 0, "it closed the connection");
        // A one-off's replies share stderr with its last words.
        if let Some(last_words) = line.strip_prefix("error: ") {
            bail!("{}", last_words.trim_end());
        }
        Ok(serde_json::from_str(&line)?)
    }
}
