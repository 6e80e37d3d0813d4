//! JSON-RPC, a message a line. rmcp's own transport leaves many a bad line unanswered.

use std::time::Duration;
use std::{fmt, io};

use rmcp::model::{ClientJsonRpcMessage, ClientRequest, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

const MAX_LINE: usize = 16 << 20;
/// How long the end waits for a client that has stopped reading.
const PATIENCE: Duration = Duration::from_secs(2);
/// rmcp takes these for unknown methods if their parameters are wrong.
const METHODS: [&str; 4] = ["initialize", "ping", "server/discover", "tools/list"];

pub(super) struct Lines<R> {
    reader: BufReader<R>,
    /// Kept here, as a read may be dropped half-way. Past the limit, the rest of it is discarded.
    line: Vec<u8>,
    /// A task writes these, so that each goes out whole and in order.
    outgoing: mpsc::UnboundedSender<(String, oneshot::Sender<io::Result<()>>)>,
}

/// The request's id if it has one that can be read, and what is wrong.
type Refusal = (Option<RequestId>, ErrorData);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(reader: R, mut writer: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        let (outgoing, mut queue) = mpsc::unbounded_channel::<(String, oneshot::Sender<_>)>();
        tokio::spawn(async move {
            while let Some((line, written)) = queue.recv().await {
                let outcome = writer.write_all(line.as_bytes()).await;
                let _ = written.send(outcome.and(writer.flush().await));
            }
        });
        Self { reader: BufReader::new(reader), line: Vec::new(), outgoing }
    }

    async fn read(&mut self) -> Option<Vec<u8>> {
        loop {
            self.line.truncate(MAX_LINE + 1);
            let mut some = (&mut self.reader).take(1 << 16);
            let has_ended = some.read_until(b'\n', &mut self.line).await.ok()? == 0;
            if has_ended || self.line.ends_with(b"\n") {
                return Some(std::mem::take(&mut self.line)).filter(|line| !line.is_empty());
            }
        }
    }

    fn write(&self, line: String) -> impl Future<Output = io::Result<()>> + use<R> {
        let (written, outcome) = oneshot::channel();
        let _ = self.outgoing.send((line, written));
        async { outcome.await.map_err(io::Error::other)? }
    }
}

impl<R: AsyncRead + Send + Unpin + 'static> Transport<RoleServer> for Lines<R> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.write(format!("{}\n", json!(message)))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            match parse(&self.read().await?) {
                Ok(Some(message)) => return Some(message),
                Ok(None) => {}
                Err((id, error)) => {
                    // An unknown id is null, as in JSON-RPC: clients refuse an answer without one.
                    let answer = json!({ "jsonrpc": "2.0", "id": id, "error": error });
                    self.write(format!("{answer}\n")).await.ok()?;
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        timeout(PATIENCE, self.write(String::new())).await?
    }
}

/// `None` for what needs no answer and has no effect.
fn parse(line: &[u8]) -> Result<Option<ClientJsonRpcMessage>, Refusal> {
    let invalid = |id, why: &'static str| Err((id, ErrorData::invalid_request(why, None)));
    if line.len() > MAX_LINE {
        return invalid(early_id(line), "the message is longer than 16 MiB");
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let message: Value = serde_json::from_slice(line)
        .map_err(|error| (None, ErrorData::parse_error(format!("invalid JSON: {error}"), None)))?;
    let Some(fields) = message.as_object() else {
        return invalid(None, "a message must be one object; batches are not supported");
    };
    let is_answer = fields.contains_key("result") || fields.contains_key("error");
    if is_answer && !fields.contains_key("method") {
        // This server asks nothing, and to answer an error with an error could go on for ever.
        return Ok(None);
    }
    let Ok(id) = fields.get("id").map(RequestId::deserialize).transpose() else {
        return invalid(None, "id must be a string or an integer");
    };
    let params = &message["params"];
    let has_params = params.is_null() || params.is_object() || params.is_array();
    if message["jsonrpc"] != "2.0" || !message["method"].is_string() || !has_params || is_answer {
        return invalid(id, "not a JSON-RPC 2.0 request");
    }
    match ClientJsonRpcMessage::deserialize(&message).ok().filter(|it| !has_wrong_params(it)) {
        None if id.is_some() => Err((id, ErrorData::invalid_params("invalid params", None))),
        parsed => Ok(parsed),
    }
}

fn has_wrong_params(message: &ClientJsonRpcMessage) -> bool {
    let ClientJsonRpcMessage::Request(message) = message else { return false };
    matches!(&message.request, ClientRequest::CustomRequest(it) if METHODS.contains(&&*it.method))
}

/// The id of a message whose end is missing, so that its sender does not wait in vain.
fn early_id(start: &[u8]) -> Option<RequestId> {
    struct Search<'a>(&'a mut Option<RequestId>);

    impl<'de> Visitor<'de> for Search<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while fields.next_key::<String>()?.is_some_and(|key| key != "id") {
                fields.next_value::<IgnoredAny>()?;
            }
            fields.next_value().map(|id| *self.0 = id)
        }
    }

    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(start).deserialize_map(Search(&mut id));
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The id and code of each error that `line` gets. The request after it must still arrive.
    async fn errors(line: &[u8]) -> Vec<Value> {
        let input = [line, br#"{"jsonrpc": "2.0", "id": 9, "method": "ping"}"#].join(&b'\n');
        let (writer, mut written) = tokio::io::duplex(4096);
        let mut lines = Lines::new(io::Cursor::new(input), writer);
        assert_eq!(json!(lines.receive().await)["id"], 9);
        assert!(lines.receive().await.is_none());
        drop(lines);
        let mut answers = String::new();
        written.read_to_string(&mut answers).await.unwrap();
        let answers = answers.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
        answers.map(|it| json!([it.get("id").unwrap(), it["error"]["code"]])).collect()
    }

    #[tokio::test]
    async fn a_bad_line_gets_its_error_and_the_next_is_read() {
        let long = format!(r#"{{"id": 1, "params": "{}"}}"#, "x".repeat(MAX_LINE + 200_000));
        for (line, id, code) in [
            (r#"{"id": 1, "#, json!(null), -32700),
            ("7", json!(null), -32600),
            (r#"[{"jsonrpc": "2.0", "id": 1, "method": "ping"}]"#, json!(null), -32600),
            (r#"{"jsonrpc": "2.0", "id": null, "method": "ping"}"#, json!(null), -32600),
            (r#"{"jsonrpc": "2.0", "method": 1}"#, json!(null), -32600),
            (r#"{"jsonrpc": "2.0", "id": "a"}"#, json!("a"), -32600),
            (r#"{"jsonrpc": "1.0", "id": 1, "method": "ping"}"#, json!(1), -32600),
            (r#"{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": 1}"#, json!(1), -32600),
            (r#"{"jsonrpc": "2.0", "id": 1, "method": "initialize"}"#, json!(1), -32602),
            (&long, json!(1), -32600),
        ] {
            assert_eq!(errors(line.as_bytes()).await, [json!([id, code])], "{line:.80}");
        }
        assert_eq!(errors(b"\"\xff\"").await, [json!([null, -32700])]);
    }

    #[tokio::test]
    async fn a_blank_line_and_an_answer_get_none() {
        assert!(errors(b" \r").await.is_empty());
        assert!(errors(br#"{"jsonrpc": "2.0", "id": null, "error": {}}"#).await.is_empty());
    }
}
