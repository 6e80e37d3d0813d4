//! Relays requests and their answers between the two TLS sessions, one exchange at a time.
//!
//! The client's connection mirrors the origin's: when one ends or breaks, so does the other, and
//! the client's own rules for retrying apply as they would without us.

use std::future::pending;
use std::time::Duration;

use egress_policy::Hostname;
use tokio::io::{self, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::answer::{self, Next, RequestFacts};
use crate::http::{BodyPiece, BodyReader, Framing, RequestHead, write_chunk, write_last_chunk};
use crate::lane::{Halt, Lane, Reader};
use crate::mask::{Mask, Pattern};
use crate::{Connection, InterceptError, Interceptor, screen, websocket};

const LINGER: Duration = Duration::from_secs(1);

pub(crate) async fn run(
    interceptor: &Interceptor,
    host: &Hostname,
    client: impl Connection,
    origin: Result<impl Connection, InterceptError>,
) -> Result<(), InterceptError> {
    let (mut from_client, mut to_client) = io::split(client);
    let (outcome, is_owed_an_answer) = match origin {
        Ok(origin) => {
            let (mut from_origin, mut to_origin) = io::split(origin);
            let up = Lane::new(&mut from_client, &mut to_origin);
            let down = Lane::new(&mut from_origin, &mut to_client);
            let mut link = Conversation { interceptor, host, up, down, is_answering: false };
            let outcome = link.run().await;
            (outcome, !link.is_answering)
        }
        Err(failure) => {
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

struct Conversation<'a> {
    interceptor: &'a Interceptor,
    host: &'a Hostname,
    up: Lane<'a>,
    down: Lane<'a>,
    /// Once an answer has begun, a failure can only cut it short.
    is_answering: bool,
}

impl Conversation<'_> {
    async fn run(&mut self) -> Result<(), Halt> {
        loop {
            self.is_answering = false;
            let request = tokio::select! {
                biased;
                () = stirs(&mut self.down) => return self.down.close().await,
                request = read_request(&mut self.up) => request?,
            };
            let (request, forms) = self.prepare(request)?;
            match self.exchange(request, self.interceptor.hidden.mask(&forms)).await? {
                Next::Request => {}
                Next::Close => return self.down.close().await,
                Next::WebSocket => {
                    let hidden = &self.interceptor.hidden;
                    return websocket::relay(&mut self.up, &mut self.down, hidden, &forms).await;
                }
            }
        }
    }

    /// Also returns the forms that only this request gave its keys.
    fn prepare(
        &self,
        mut request: RequestHead,
    ) -> Result<(RequestHead, Vec<Pattern>), InterceptError> {
        screen::check(&request, self.host)?;
        let forms = self.interceptor.site(self.host)?.keys.fill(&mut request.fields)?;
        Ok((request, forms))
    }

    async fn exchange(&mut self, mut request: RequestHead, mask: Mask<'_>) -> Result<Next, Halt> {
        let Self { up, down, is_answering, .. } = self;
        let framing =
            Framing::of(&request.fields, request.is_1_1).map_err(InterceptError::BadRequest)?;
        if let Some(framing) = framing {
            framing.declare(&mut request.fields);
        }
        let asked = RequestFacts::for_a_readable_answer(&mut request, mask.reach());
        request.write(&mut up.out);
        drop(request);

        // Both at once: an origin may answer before it has read the body, or while it does.
        let (sent, was_sent) = oneshot::channel();
        let asking = async {
            match send_body(up, framing.unwrap_or(Framing::Length(0))).await {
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
        "HTTP/1.1 {}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        failure.status(),
        body.len()
    )
}

/// Closing with unread bytes resets the connection, which can destroy the answer on its way.
async fn linger(client: Reader<'_>) {
    timeout(LINGER, io::copy(client, &mut io::sink())).await.ok();
}
