//! Relays HTTP/1.1 between the two TLS sessions, one exchange at a time.
//!
//! The client's connection mirrors the origin's: when one ends or breaks, so does the other, and
//! the client's own rules for retrying apply as they would without us.

use std::future::pending;

use tokio::io::{self, AsyncWriteExt};
use tokio::sync::oneshot;
use wire::egress::REASON_HEADER;

use crate::answer::{self, Next, RequestFacts};
use crate::checkpoint::Checkpoint;
use crate::http::{BodyPiece, BodyReader, Framing, RequestHead, write_chunk, write_last_chunk};
use crate::lane::{Halt, Lane};
use crate::mask::{Mask, Pattern};
use crate::session::linger;
use crate::{Connection, InterceptError, screen, websocket};

pub(crate) async fn run(
    checkpoint: &Checkpoint<'_>,
    client: impl Connection,
    origin: Result<impl Connection, InterceptError>,
) -> Result<(), InterceptError> {
    let (mut from_client, mut to_client) = io::split(client);
    let (outcome, is_owed_an_answer) = match origin {
        Ok(origin) => {
            let (mut from_origin, mut to_origin) = io::split(origin);
            let up = Lane::new(&mut from_client, &mut to_origin);
            let down = Lane::new(&mut from_origin, &mut to_client);
            let mut link = Conversation { checkpoint, up, down, is_answering: false };
            let outcome = link.run().await;
            if let Err(Halt::Failed(failure)) = &outcome {
                checkpoint.record_failure(failure);
            }
            (outcome, !link.is_answering)
        }
        Err(failure) => {
            checkpoint.record_failure(&failure);
            // An answer that comes before its question is thrown away by some clients.
            read_request(&mut Lane::new(&mut from_client, &mut io::sink())).await.ok();
            (Err(failure.into()), true)
        }
    };
    let failure = match outcome {
        Ok(()) => {
            linger(&mut from_client).await;
            return Ok(());
        }
        Err(Halt::SenderGone | Halt::ReceiverGone) => return Ok(()),
        Err(Halt::Failed(failure)) => failure,
    };
    if is_owed_an_answer && to_client.write_all(explain(&failure).as_bytes()).await.is_ok() {
        to_client.shutdown().await.ok();
        linger(&mut from_client).await;
    }
    Err(failure)
}

/// Answers one request with its verdict.
pub(crate) async fn rehearse(checkpoint: &Checkpoint<'_>, mut client: impl Connection) {
    let request = read_request(&mut Lane::new(&mut client, &mut io::sink())).await;
    let Ok(mut request) = request else { return };
    let answer = match admit(checkpoint, &mut request) {
        Ok(_) => "HTTP/1.1 204 No Content\r\n\r\n".to_owned(),
        Err(failure) => explain(&failure),
    };
    if client.write_all(answer.as_bytes()).await.is_ok() {
        client.shutdown().await.ok();
    }
}

struct Conversation<'a> {
    checkpoint: &'a Checkpoint<'a>,
    up: Lane<'a>,
    down: Lane<'a>,
    /// Once an answer has begun, a failure can only cut it short.
    is_answering: bool,
}

impl Conversation<'_> {
    async fn run(&mut self) -> Result<(), Halt> {
        loop {
            self.is_answering = false;
            let mut request = tokio::select! {
                biased;
                () = stirs(&mut self.down) => return self.down.close().await,
                request = read_request(&mut self.up) => request?,
            };
            let (framing, forms) = admit(self.checkpoint, &mut request)?;
            let hidden = &self.checkpoint.interceptor.hidden;
            match self.exchange(request, framing, hidden.mask(&forms)).await? {
                Next::Request => {}
                Next::Close => return self.down.close().await,
                Next::WebSocket => {
                    return websocket::relay(&mut self.up, &mut self.down, hidden, &forms).await;
                }
            }
        }
    }

    async fn exchange(
        &mut self,
        mut request: RequestHead,
        framing: Framing,
        mask: Mask<'_>,
    ) -> Result<Next, Halt> {
        let Self { up, down, is_answering, .. } = self;
        let asked = RequestFacts::for_a_readable_answer(&mut request, mask.reach());
        request.write(&mut up.out);
        drop(request);

        // Both at once: an origin may answer before it has read the body, or while it does.
        let (sent, was_sent) = oneshot::channel();
        let asking = async {
            match send_body(up, framing).await {
                Ok(()) => {
                    sent.send(()).ok();
                    // A client that leaves frees the origin. Its next request waits its turn.
                    up.gather(1).await?;
                }
                // The origin's last words may still be on their way.
                Err(Halt::ReceiverGone) => drop(sent),
                Err(halt) => return Err(halt),
            }
            pending().await
        };
        let answering = async {
            let next = answer::pass(down, &asked, mask, is_answering).await?;
            down.send().await?;
            Ok(tokio::select! {
                biased;
                was_sent = was_sent, if next != Next::Close => was_sent.map_or(Next::Close, |()| next),
                () = stirs(down), if next == Next::Request => Next::Close,
                else => Next::Close,
            })
        };
        tokio::select! {
            halted = asking => halted,
            next = answering => next,
        }
    }
}

/// Leaves the request with one framing.
fn admit(
    checkpoint: &Checkpoint,
    request: &mut RequestHead,
) -> Result<(Framing, Vec<Pattern>), InterceptError> {
    let named = Framing::of(&request.fields, request.is_1_1).map_err(InterceptError::BadRequest)?;
    if let Some(framing) = named {
        framing.declare(&mut request.fields);
    }
    let framing = named.unwrap_or(Framing::Length(0));
    Ok((framing, checkpoint.admit(request, framing != Framing::Length(0))?))
}

async fn read_request(up: &mut Lane<'_>) -> Result<RequestHead, Halt> {
    loop {
        match RequestHead::take(&mut up.arrived).map_err(InterceptError::BadRequest)? {
            Some(request) => return Ok(request),
            None => up.more().await?,
        }
    }
}

async fn send_body(up: &mut Lane<'_>, framing: Framing) -> Result<(), Halt> {
    let (mut body, is_chunked) = (BodyReader::new(framing), framing == Framing::Chunked);
    loop {
        match body.step(&mut up.arrived).map_err(InterceptError::BadRequest)? {
            BodyPiece::Content(content) if is_chunked => write_chunk(&content, &mut up.out),
            BodyPiece::Content(content) => up.out.extend_from_slice(&content),
            BodyPiece::Wait => up.more().await?,
            BodyPiece::End { mut trailers } => {
                if is_chunked {
                    screen::trailers(&mut trailers);
                    write_last_chunk(&trailers, &mut up.out);
                }
                return up.send().await;
            }
        }
    }
}

/// Completes when the origin hangs up or speaks unasked, as some do just before they hang up.
async fn stirs(down: &mut Lane<'_>) {
    // A line break too many after a body is no speech.
    while down.arrived.trim_ascii().is_empty() {
        down.arrived.clear();
        if down.more().await.is_err() {
            return;
        }
    }
}

fn explain(failure: &InterceptError) -> String {
    let body = format!("egress: {failure}\n");
    format!(
        "HTTP/1.1 {}\r\n{REASON_HEADER}: {}\r\nContent-Type: text/plain\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        failure.status(),
        failure.code(),
        body.len()
    )
}
