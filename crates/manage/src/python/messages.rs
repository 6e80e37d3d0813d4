//! Each message is two lines of JSON, its head and its content, and then raw bytes, so that files
//! cross unencoded. A reply carries the number of its request.

use anyhow::{Context, Error, Result, ensure};
use report::error;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use session_protocol::{End, Failure, FailureKind};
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
    pub(super) operation: String,
    /// How many bytes follow the lines.
    size: u64,
    /// Read later, so that one bad argument fails one call.
    #[serde(skip)]
    call: Vec<u8>,
    #[serde(skip)]
    pub(super) data: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Reply {
    /// JSON. A listing can be large, and as a tree of values it would be ten times so.
    pub(super) result: Option<Vec<u8>>,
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
        input.read_until(b'\n', &mut request.call).await?;
        input.take(request.size).read_to_end(&mut request.data).await?;
        ensure!(request.data.len() as u64 == request.size, "a request was cut short");
        Ok(Some(request))
    }

    pub(super) fn call<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.call)
            .with_context(|| format!("an argument of `{}` is wrong", self.operation))
    }
}

impl Reply {
    pub(super) fn of(value: impl Serialize) -> Result<Self> {
        Ok(Self { result: Some(serde_json::to_vec(&value)?), ..Self::default() })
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
        let (Reply { result, mut parts, not_arrived }, error) = match reply {
            Ok(reply) => (reply, None),
            Err(error) => (Reply::default(), Some(error)),
        };
        let kind = match &error {
            Some(error) => json!(kind_of(error)),
            None => NOT_ARRIVED.into(),
        };
        let describe = |it: Error| json!({ "kind": kind, "message": error::describe(&it) });
        let (error, sizes) =
            (error.or(not_arrived).map(describe), Vec::from_iter(parts.iter().map(Vec::len)));
        let head = json!({ "id": self.id, "last": is_last, "error": error, "sizes": sizes });
        let result = result.unwrap_or_else(|| "null".into());
        parts.splice(..0, [format!("{head}\n").into(), result, "\n".into()]);
        let _program_has_gone = self.outbox.0.send(parts);
    }
}

fn kind_of(error: &Error) -> Option<FailureKind> {
    let is_lost = matches!(
        error.downcast_ref(),
        Some(session_protocol::Error::Closed | session_protocol::Error::Transport(_))
    );
    if is_lost || error.is::<End>() {
        return Some(FailureKind::Ended);
    }
    error.downcast_ref::<Failure>().map(|failure| failure.kind)
}
