//! The client of the control channel of `egress`.

use std::pin::Pin;

use anyhow::{Context, Error, Result, ensure};
use report::Hint;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use wire::egress::{Description, Reply, Request};
use wire::layout::EGRESS_PROXY;

use crate::engine::{Engine, TIMEOUT};

/// How `egress` refuses a field that it does not know.
const UNREADABLE: &str = "egress cannot read the request";

pub(crate) struct Control {
    reader: BufReader<Pin<Box<dyn AsyncRead + Send>>>,
    writer: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Control {
    pub(crate) async fn open(engine: &Engine, container: &str) -> Result<Self> {
        let stream = engine.exec_stream(container, &[EGRESS_PROXY, "control"]).await?;
        Ok(Self { reader: BufReader::new(stream.reader), writer: stream.writer })
    }

    pub(crate) async fn ask(&mut self, request: &Request) -> Result<Description> {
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

    async fn exchange(&mut self, request: &Request) -> Result<Reply> {
        self.writer.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes()).await?;
        self.writer.flush().await?;
        let mut line = String::new();
        ensure!(self.reader.read_line(&mut line).await? > 0, "it closed the connection");
        Ok(serde_json::from_str(&line)?)
    }
}
