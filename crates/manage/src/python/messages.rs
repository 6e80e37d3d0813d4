//! Each message is a line of JSON followed by raw bytes, so that files cross unencoded. A reply
//! carries the number of its request.

use anyhow::{Context, Error, Result, ensure};
use report::error;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use session_protocol::Failure;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// The kind of error for a change that is not in the host's folder. The call's result comes too.
const NOT_ARRIVED: &str = "workspace";

#[derive(Deserialize)]
pub(super) struct Request {
    pub(super) id: u64,
    /// The call that opened the sandbox or the pool.
    pub(super) on: Option<u64>,
    /// Read later, so that one bad argument fails one call.
    pub(super) call: Value,
    /// How many bytes follow the line.
    #[serde(default)]
    size: u64,
    #[serde(skip)]
    pub(super) data: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Reply {
    pub(super) result: Value,
    pub(super) parts: Vec<Vec<u8>>,
    pub(super) not_arrived: Option<Error>,
}

/// It needs no bound, since it holds at most two replies for each request.
#[derive(Clone)]
pub(super) struct Outbox(mpsc::UnboundedSender<Vec<Vec<u8>>>);

/// The program's side of one call.
pub(super) struct Caller {
    pub(super) id: u64,
    pub(super) cancel: CancellationToken,
    outbox: Outbox,
}

impl Request {
    pub(super) async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Self>> {
        let mut line = String::new();
        if input.read_line(&mut line).await? == 0 {
            return Ok(None);
        }
        let mut request: Self = serde_json::from_str(&line).context("a request is malformed")?;
        input.take(request.size).read_to_end(&mut request.data).await?;
        ensure!(request.data.len() as u64 == request.size, "a request was cut short");
        Ok(Some(request))
    }
}

impl Reply {
    pub(super) fn of(value: impl Serialize) -> Result<Self> {
        Ok(Self { result: serde_json::to_value(value)?, ..Self::default() })
    }
}

impl Outbox {
    /// The future writes the replies, and ends when nobody is left to give one.
    pub(super) fn new(output: impl AsyncWrite + Unpin) -> (Self, impl Future<Output = ()>) {
        let (sender, mut messages) = mpsc::unbounded_channel::<Vec<Vec<u8>>>();
        let write = async move {
            let mut output = BufWriter::new(output);
            while let Some(parts) = messages.recv().await {
                for part in parts {
                    output.write_all(&part).await?;
                }
                output.flush().await?;
            }
            std::io::Result::Ok(())
        };
        // A program that has gone has closed stdin too, which ends the rest.
        (Self(sender), async { drop(write.await) })
    }

    pub(super) fn caller(&self, id: u64, cancel: CancellationToken) -> Caller {
        Caller { id, cancel, outbox: self.clone() }
    }
}

impl Caller {
    /// Says that what was asked for is ready. The call goes on.
    pub(super) fn tell(&self, reply: Reply) {
        self.send(Ok(reply), false);
    }

    pub(super) fn reply(&self, reply: Result<Reply>) {
        self.send(reply, true);
    }

    fn send(&self, reply: Result<Reply>, is_last: bool) {
        let (mut fields, mut parts) = match reply {
            Ok(Reply { result, parts, not_arrived }) => {
                let describe = |it| json!({ "kind": NOT_ARRIVED, "message": error::describe(it) });
                (json!({ "result": result, "error": not_arrived.as_ref().map(describe) }), parts)
            }
            Err(error) => {
                let kind = error.downcast_ref::<Failure>().map(|failure| failure.kind);
                let message = error::describe(&error);
                (json!({ "error": { "kind": kind, "message": message } }), Vec::new())
            }
        };
        (fields["id"], fields["last"]) = (self.id.into(), is_last.into());
        fields["sizes"] = parts.iter().map(Vec::len).collect();
        parts.insert(0, format!("{fields}\n").into_bytes());
        let _program_has_gone = self.outbox.0.send(parts);
    }
}
