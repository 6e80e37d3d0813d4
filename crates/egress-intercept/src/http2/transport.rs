//! A TLS session as h2 gets it: with the requests' [paths](super::paths) rewritten.

use std::io::{self, ErrorKind};
use std::mem;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::paths::{self, PathRewriter};
use crate::Connection;

const KEPT_BYTES: usize = 64 << 10;
/// h2 reads all that it can get before any stream has a turn, and hangs up once too many small
/// frames wait.
const TURN_BYTES: usize = 128 << 10;

pub(super) struct Transport<'a, S> {
    stream: S,
    /// Requests are read from a client, and written to an origin.
    is_client: bool,
    rewriter: PathRewriter,
    arrived: BytesMut,
    rewritten: BytesMut,
    /// From an origin, since the streams last had a turn.
    read_bytes: usize,
    /// Whether the peer has yet to take what was last written.
    is_stalled: &'a AtomicBool,
}

impl<'a, S: Connection> Transport<'a, S> {
    pub(super) fn to_client(stream: S, is_stalled: &'a AtomicBool) -> Self {
        let rewriter = PathRewriter::new(paths::escape);
        Self { is_client: true, rewriter, ..Self::to_origin(stream, is_stalled) }
    }

    pub(super) fn to_origin(stream: S, is_stalled: &'a AtomicBool) -> Self {
        let (rewriter, (arrived, rewritten)) =
            (PathRewriter::new(paths::unescape), Default::default());
        Self { stream, is_client: false, rewriter, arrived, rewritten, read_bytes: 0, is_stalled }
    }

    fn read_in_turns(
        &mut self,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (so_far, start) = (mem::take(&mut self.read_bytes), buffer.filled().len());
        if so_far >= TURN_BYTES {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.read_bytes = so_far + buffer.filled().len() - start;
        Poll::Ready(Ok(()))
    }

    fn step(&mut self) -> io::Result<bool> {
        for buffer in [&mut self.arrived, &mut self.rewritten] {
            if buffer.is_empty() && buffer.try_reclaim(KEPT_BYTES) {
                // It grew for one large head.
                *buffer = BytesMut::new();
            }
        }
        let stepped = self.rewriter.step(&mut self.arrived, &mut self.rewritten);
        stepped.ok_or(ErrorKind::InvalidData.into())
    }

    /// Does `write` once all that was rewritten for the origin has gone.
    fn after_sending<T>(
        &mut self,
        context: &mut Context,
        write: impl FnOnce(&mut Self, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.is_stalled.store(true, Relaxed);
        while !self.is_client && !self.rewritten.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.rewritten))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => self.rewritten.advance(written),
            }
        }
        let outcome = write(self, context);
        self.is_stalled.store(outcome.is_pending(), Relaxed);
        outcome
    }
}

impl<S: Connection> AsyncRead for Transport<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_client {
            return self.read_in_turns(context, buffer);
        }
        while self.rewritten.is_empty() {
            if self.step()? {
                // A few bytes can stand for many large heads, and must not keep the thread.
                ready!(tokio::task::coop::poll_proceed(context)).made_progress();
                continue;
            }
            // The caller's buffer is lent for the read.
            let start = buffer.filled().len();
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            if buffer.filled().len() == start {
                return Poll::Ready(Ok(()));
            }
            self.arrived.extend_from_slice(&buffer.filled()[start..]);
            buffer.set_filled(start);
        }
        let length = self.rewritten.len().min(buffer.remaining());
        buffer.put_slice(&self.rewritten[..length]);
        self.rewritten.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<S: Connection> AsyncWrite for Transport<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.after_sending(context, |this, context| {
            if this.is_client {
                return Pin::new(&mut this.stream).poll_write(context, bytes);
            }
            this.arrived.extend_from_slice(bytes);
            while this.step()? {}
            Poll::Ready(Ok(bytes.len()))
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.after_sending(context, |this, context| Pin::new(&mut this.stream).poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.after_sending(context, |this, context| {
            Pin::new(&mut this.stream).poll_shutdown(context)
        })
    }
}
