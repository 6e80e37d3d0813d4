//! Relays HTTP/2 between the two TLS sessions. Each of the client's streams becomes one of the
//! origin's, and when the origin's connection ends or winds down, so does the client's.

mod exchange;
mod flow;
mod hpack;
mod message;
mod paths;
mod reply;
mod transport;

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Reason, client, server};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use self::exchange::Outcome;
use self::reply::Reply;
use self::transport::Transport;
use crate::checkpoint::Checkpoint;
use crate::session::{LINGER, linger};
use crate::{Connection, InterceptError, MAX_STREAMS, Malformed};

const STREAMS_EACH: u32 = 100;
/// Room for the longest target and the largest headers that HTTP/1.1 may have.
const HEAD_BYTES: u32 = 112 << 10;
const SEND_BUFFER_BYTES: usize = 32 << 10;
/// What one stream may send ahead. A connection's window has room for all its streams', so that a
/// stalled one holds up no other.
const UPLOAD_WINDOW: u32 = 64 << 10;
const DOWNLOAD_WINDOW: u32 = 256 << 10;
/// A distant origin is only as fast as its window is wide, which memory allows for a few.
const WIDE_CONNECTIONS: usize = 16;
const WIDE_STREAMS: u32 = 4;
const WIDE_WINDOW: u32 = 2 << 20;
/// How far a client's cancelled requests may outnumber its answered ones. Each costs it nothing,
/// and the origin some work.
const MAX_CANCELLED: u32 = 2 * STREAMS_EACH;

/// What all connections share.
pub(crate) struct Room {
    streams: Semaphore,
    wide_windows: Semaphore,
}

type Exchange<'a> = Pin<Box<dyn Future<Output = Outcome> + Send + 'a>>;

struct Link<'a, Client, Origin> {
    checkpoint: &'a Checkpoint<'a>,
    client: server::Connection<Client, Bytes>,
    /// `None` once it has ended.
    origin: Option<client::Connection<Origin, Bytes>>,
    /// Streams take turns at it, so that at most one waits in the origin's queue.
    opener: &'a Mutex<SendRequest<Bytes>>,
    /// Only to learn that the origin takes no more.
    watcher: SendRequest<Bytes>,
    is_stalled: &'a [AtomicBool; 2],
    exchanges: Vec<(Exchange<'a>, Option<SemaphorePermit<'a>>)>,
    /// Of ended streams, whose last frames may still wait for a peer that does not read.
    unsent: Vec<SemaphorePermit<'a>>,
    cancelled: u32,
    is_wide: bool,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    WindingDown,
    Closing,
}

pub(crate) async fn run(
    checkpoint: &Checkpoint<'_>,
    mut client: impl Connection,
    origin: Result<impl Connection, InterceptError>,
) -> Result<(), InterceptError> {
    let outcome = match origin {
        Ok(origin) => {
            let relayed = relay(checkpoint, &mut client, origin).await.or_else(blame_client);
            relayed.inspect_err(|failure| checkpoint.record_failure(failure))
        }
        Err(failure) => {
            checkpoint.record_failure(&failure);
            explain(&mut client, &failure).await.ok();
            Err(failure)
        }
    };
    linger(&mut client).await;
    outcome
}

async fn relay(
    checkpoint: &Checkpoint<'_>,
    client: impl Connection,
    origin: impl Connection,
) -> Result<(), h2::Error> {
    let wide = checkpoint.interceptor.http2.wide_windows.try_acquire();
    let is_stalled = &[false, false].map(AtomicBool::new);
    let (watcher, origin) = client::Builder::new()
        .enable_push(false)
        .initial_max_send_streams(STREAMS_EACH as usize)
        .initial_window_size(if wide.is_ok() { WIDE_WINDOW } else { DOWNLOAD_WINDOW })
        .initial_connection_window_size(WIDE_WINDOW * WIDE_STREAMS + DOWNLOAD_WINDOW * STREAMS_EACH)
        .max_header_list_size(HEAD_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .handshake(Transport::to_origin(origin, &is_stalled[0]))
        .await?;
    let opener = &Mutex::new(watcher.clone());
    let mut link = Link {
        checkpoint,
        client: accept(client, &is_stalled[1]).await?,
        origin: Some(origin),
        opener,
        watcher,
        is_stalled,
        exchanges: Vec::new(),
        unsent: Vec::new(),
        cancelled: 0,
        is_wide: wide.is_ok(),
        state: State::Open,
    };
    poll_fn(|context| link.poll(context)).await
}

async fn accept<S: Connection>(
    client: S,
    is_stalled: &AtomicBool,
) -> Result<server::Connection<Transport<'_, S>, Bytes>, h2::Error> {
    server::Builder::new()
        .max_concurrent_streams(STREAMS_EACH)
        .max_pending_accept_reset_streams(STREAMS_EACH as usize)
        .initial_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(UPLOAD_WINDOW * STREAMS_EACH)
        .max_header_list_size(HEAD_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .handshake(Transport::to_client(client, is_stalled))
        .await
}

/// Answers the first request with why there is no origin.
async fn explain(client: impl Connection, failure: &InterceptError) -> Result<(), h2::Error> {
    let is_stalled = AtomicBool::default();
    let mut client = accept(client, &is_stalled).await?;
    if let Some((request, respond)) = client.accept().await.transpose()? {
        Reply::new(&request, respond).fail(failure);
    }
    client.graceful_shutdown();
    timeout(LINGER, poll_fn(|context| client.poll_closed(context))).await.unwrap_or(Ok(()))
}

/// Either peer may hang up at any time, as in a plain tunnel.
fn blame_client(error: h2::Error) -> Result<(), InterceptError> {
    let has_left = error.get_io().is_some_and(|error| error.kind() != ErrorKind::InvalidData);
    (has_left || error.is_remote())
        .then_some(())
        .ok_or(InterceptError::BadRequest(Malformed::Http2))
}

impl<Client: Connection, Origin: Connection> Link<'_, Client, Origin> {
    /// All streams share the one waker, since h2 keeps only the last that waits on each.
    fn poll(&mut self, context: &mut Context) -> Poll<Result<(), h2::Error>> {
        self.origin.take_if(|origin| Pin::new(origin).poll(context).is_ready());
        while let Poll::Ready(accepted) = self.client.poll_accept(context) {
            let Some((request, respond)) = accepted.transpose()? else {
                let is_flood = self.cancelled > MAX_CANCELLED;
                return Poll::Ready(if is_flood {
                    Err(Reason::ENHANCE_YOUR_CALM.into())
                } else {
                    Ok(())
                });
            };
            let (checkpoint, mut reply) = (self.checkpoint, Reply::new(&request, respond));
            if let Ok(slot) = checkpoint.interceptor.http2.streams.try_acquire() {
                let exchange = exchange::run(checkpoint, self.opener, request, reply);
                self.exchanges.push((Box::pin(exchange), Some(slot)));
            } else {
                checkpoint.record_failure(&InterceptError::ManyStreams);
                reply.fail(&InterceptError::ManyStreams);
            }
        }
        if !self.is_stalled.iter().any(|side| side.load(Relaxed)) {
            self.unsent.clear();
        }
        self.narrow_if_crowded(context);
        let before = (self.exchanges.len(), self.state);
        self.advance_exchanges(context);
        self.wind_down(context);
        if before != (self.exchanges.len(), self.state) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// For good, since some origins hang up on frequent changes. h2 refuses while its first
    /// settings are unanswered, and that answer wakes us.
    fn narrow_if_crowded(&mut self, context: &mut Context) {
        if self.is_wide
            && self.exchanges.len() > WIDE_STREAMS as usize
            && let Some(origin) = &mut self.origin
            && origin.set_initial_window_size(DOWNLOAD_WINDOW).is_ok()
        {
            self.is_wide = false;
            context.waker().wake_by_ref();
        }
    }

    fn advance_exchanges(&mut self, context: &mut Context) {
        self.exchanges.retain_mut(|(exchange, slot)| {
            let Poll::Ready(outcome) = exchange.as_mut().poll(context) else { return true };
            match outcome {
                Outcome::Answered => self.cancelled = self.cancelled.saturating_sub(1),
                Outcome::Cancelled => self.cancelled += 1,
                Outcome::Failed => {}
            }
            self.unsent.extend(slot.take());
            false
        });
    }

    fn wind_down(&mut self, context: &mut Context) {
        let takes_more = self.origin.is_some()
            && !matches!(self.watcher.poll_ready(context), Poll::Ready(Err(_)));
        match self.state {
            State::Closing => {}
            _ if self.cancelled > MAX_CANCELLED => self.close(Reason::ENHANCE_YOUR_CALM),
            _ if takes_more => {}
            // A graceful end waits for an answer, which an idle client may never give.
            _ if !self.client.has_streams() => self.close(Reason::NO_ERROR),
            State::Open => {
                self.client.graceful_shutdown();
                self.state = State::WindingDown;
            }
            State::WindingDown => {}
        }
    }

    fn close(&mut self, reason: Reason) {
        self.client.abrupt_shutdown(reason);
        self.state = State::Closing;
    }
}

impl Default for Room {
    fn default() -> Self {
        let (streams, wide_windows) = (MAX_STREAMS, WIDE_CONNECTIONS);
        Self { streams: Semaphore::new(streams), wide_windows: Semaphore::new(wide_windows) }
    }
}
