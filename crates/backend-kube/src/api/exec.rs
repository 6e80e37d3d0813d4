//! A program of ours in a container, over a WebSocket. The first byte of each message names its stream.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backend::Duplex;
use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt, stream};
use report::text;
use serde_json::Value;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, timeout};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::io::StreamReader;

use super::{Api, Kind, Refusal, background, explained, text_of, with_query};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const CLOSE: u8 = 255;
const CHUNK: usize = 64 << 10;
const MAX_COMPLAINT: usize = 4096;
/// The API server waits longer than this for a node that is down.
const CONNECTING: Duration = Duration::from_secs(15);
/// Load balancers close a connection that is idle for a minute.
const PING: Duration = Duration::from_secs(25);

#[derive(Clone, Copy)]
pub(crate) struct Command<'a> {
    pub(crate) pod: &'a str,
    pub(crate) container: &'a str,
    pub(crate) argv: &'a [&'a str],
}

impl Api {
    /// The reader ends with an error unless the program has ended with success. The arguments may be
    /// logged by the server, and the streams are not.
    pub(crate) async fn exec(
        self: &Arc<Self>,
        Command { pod, container, argv }: Command<'_>,
    ) -> Result<Duplex> {
        let mut query = vec![
            ("container", container),
            ("stdin", "true"),
            ("stdout", "true"),
            ("stderr", "true"),
        ];
        query.extend(argv.iter().map(|word| ("command", *word)));
        let path = with_query(format!("{}/{pod}/exec", self.path(Kind::Pods)), &query);
        let (client, request) = (self.client.clone(), http::Request::get(path).body(Vec::new())?);
        let connect = async move {
            match timeout(CONNECTING, client.connect(request))
                .await
                .context("its node does not answer")?
            {
                Err(kube::Error::Api(status)) => Err(explained(
                    Refusal { code: status.code, message: text::printable(&status.message) }.into(),
                )),
                connected => Ok(connected?),
            }
        };
        let connection = background::run(connect)
            .await
            .with_context(|| format!("cannot reach into the pod {pod}"))?;

        let ((writer, input), (sender, output)) = (tokio::io::duplex(4 * CHUNK), mpsc::channel(32));
        let can_close = connection.supports_stream_close();
        let (outwards, inwards) = connection.into_stream().split();
        background::detach(async move {
            let sent = async {
                // The reason arrives on the other half.
                let _broken = send(input, outwards, can_close).await;
                std::future::pending().await
            };
            let ended = tokio::select! {
                ended = receive(inwards, &sender) => ended,
                () = sender.closed() => Ok(()),
                never = sent => never,
            };
            if let Err(error) = ended {
                let _nobody_reads = sender.send(Err(io::Error::other(format!("{error:#}")))).await;
            }
        });
        let output =
            stream::unfold(output, async |mut output| Some((output.recv().await?, output))).fuse();
        Ok(Duplex { reader: Box::pin(StreamReader::new(output)), writer: Box::pin(writer) })
    }
}

async fn send(
    mut input: DuplexStream,
    mut socket: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    can_close: bool,
) -> Result<()> {
    let (mut chunk, mut is_open) = (vec![STDIN; CHUNK], true);
    let mut pings = interval_at(Instant::now() + PING, PING);
    loop {
        tokio::select! {
            length = input.read(&mut chunk[1..]), if is_open => match length? {
                0 if !can_close => return Ok(socket.close().await?),
                0 => {
                    is_open = false;
                    socket.send(Message::binary(vec![CLOSE, STDIN])).await?;
                }
                length => socket.send(Message::binary(chunk[..=length].to_vec())).await?,
            },
            _ = pings.tick() => socket.send(Message::Ping(Bytes::new())).await?,
        }
    }
}

async fn receive(
    mut socket: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    output: &mpsc::Sender<io::Result<Bytes>>,
) -> Result<()> {
    let mut complaint = Vec::new();
    // A live server answers each ping.
    while let Ok(Some(Ok(message))) = timeout(4 * PING, socket.next()).await {
        let Message::Binary(message) = message else { continue };
        match message[..] {
            [STDOUT, _, ..] => output.send(Ok(message.slice(1..))).await?,
            [STDERR, ref words @ ..] if complaint.len() < MAX_COMPLAINT => complaint.extend(words),
            [STATUS, _, ..] => return verdict(&serde_json::from_slice(&message[1..])?, &complaint),
            _ => {}
        }
    }
    Err(anyhow!("the connection to the pod was lost"))
}

fn verdict(status: &Value, complaint: &[u8]) -> Result<()> {
    if status["status"] == "Success" {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(complaint);
    let complaint = complaint.trim().trim_start_matches("paddock: ");
    Err(anyhow!(text::printable(if complaint.is_empty() {
        text_of(&status["message"])
    } else {
        complaint
    })))
}
