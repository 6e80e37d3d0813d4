//! One direction of a stream. The sender gets its window back only for what has been passed on, so
//! a slow receiver slows it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::task::{Context, Poll};

use ::http::HeaderMap;
use bytes::Bytes;
use h2::{RecvStream, SendStream};

const PIECE_BYTES: usize = 16 << 10;

/// Takes frames out of h2 as they arrive, and joins them. h2 would end a connection on which many
/// small ones wait, as those of a gRPC stream do for a slow receiver.
pub(super) struct Inflow {
    from: RecvStream,
    arrived: VecDeque<Vec<u8>>,
    /// The bytes that were handed out, and that the sender has not been given back.
    taken: usize,
    has_ended: bool,
    error: Option<h2::Error>,
}

pub(super) enum Gone {
    Sender(h2::Error),
    Receiver,
}

impl Inflow {
    pub(super) fn new(from: RecvStream) -> Self {
        Self { from, arrived: VecDeque::new(), taken: 0, has_ended: false, error: None }
    }

    /// The next piece for `to`, or `None` after the last.
    pub(super) async fn next(
        &mut self,
        to: &mut SendStream<Bytes>,
    ) -> Result<Option<Vec<u8>>, Gone> {
        // A stream that has ended needs no window.
        self.from.flow_control().release_capacity(mem::take(&mut self.taken)).ok();
        poll_fn(|context| {
            self.fill(context);
            if to.poll_reset(context).is_ready() {
                return Poll::Ready(Err(Gone::Receiver));
            }
            match self.arrived.pop_front() {
                Some(piece) => {
                    self.taken = piece.len();
                    Poll::Ready(Ok(Some(piece)))
                }
                None if self.has_ended => Poll::Ready(self.broken().map(|()| None)),
                None => Poll::Pending,
            }
        })
        .await
    }

    /// All of a content that fits the window. `None` if it breaks off. Cancelling it loses nothing.
    pub(super) async fn whole(&mut self) -> Option<Vec<u8>> {
        poll_fn(|context| {
            self.fill(context);
            if self.has_ended { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.error.is_none().then(|| Vec::from(mem::take(&mut self.arrived)).concat())
    }

    /// After the last piece.
    pub(super) async fn trailers(&mut self) -> Result<HeaderMap, Gone> {
        self.from.trailers().await.map(Option::unwrap_or_default).map_err(Gone::Sender)
    }

    /// Waits until `to` has room for all of `data`.
    pub(super) async fn send(
        &mut self,
        mut data: Bytes,
        to: &mut SendStream<Bytes>,
    ) -> Result<(), Gone> {
        while !data.is_empty() {
            to.reserve_capacity(data.len());
            let room = poll_fn(|context| {
                self.fill(context);
                match to.capacity() {
                    // The receiver may never make room, and nobody else ends the stream.
                    0 if self.error.is_some() => Poll::Ready(self.broken().map(|()| 0)),
                    0 => to
                        .poll_capacity(context)
                        .map(|it| it.and_then(Result::ok).ok_or(Gone::Receiver)),
                    room => Poll::Ready(Ok(room)),
                }
            });
            let part = data.split_to(room.await?.min(data.len()));
            to.send_data(part, false).map_err(|_| Gone::Receiver)?;
        }
        Ok(())
    }

    pub(super) async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.fill(context);
            work.as_mut().poll(context)
        })
        .await
    }

    fn fill(&mut self, context: &mut Context) {
        while !self.has_ended
            && let Poll::Ready(frame) = self.from.poll_data(context)
        {
            match (frame, self.arrived.back_mut()) {
                (Some(Ok(data)), Some(last)) if last.len() + data.len() <= PIECE_BYTES => {
                    last.extend_from_slice(&data);
                }
                (Some(Ok(data)), _) => self.arrived.push_back(data.to_vec()),
                (end, _) => (self.has_ended, self.error) = (true, end.and_then(Result::err)),
            }
        }
    }

    fn broken(&mut self) -> Result<(), Gone> {
        self.error.take().map_or(Ok(()), |error| Err(Gone::Sender(error)))
    }
}

pub(super) fn end(to: &mut SendStream<Bytes>, trailers: HeaderMap) -> Result<(), Gone> {
    let ended = match trailers.is_empty() {
        true => to.send_data(Bytes::new(), true),
        false => to.send_trailers(trailers),
    };
    ended.map_err(|_| Gone::Receiver)
}
