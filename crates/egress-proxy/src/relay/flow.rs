//! One direction of a relay.
//!
//! A small message is copied through the stack, in two system calls where `splice` takes three. A
//! read that fills the buffer switches to `splice`, and a small `splice` switches back.

use std::io::{self, ErrorKind::WouldBlock};
use std::mem::{self, MaybeUninit};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use egress_policy::Filter;
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, shutdown};
use tokio::io::Interest;

use super::Socket;
use super::pipe::Pipe;

const COPY_BYTES: usize = 8 * 1024;

pub struct Flow {
    state: Phase,
    bulk: bool,
    /// Whether the receiver is not to be told of the end.
    pub leaves_open: bool,
}

enum Phase {
    Reading,
    /// Read but not yet taken by the receiver. Nothing more is read meanwhile.
    Bytes(Vec<u8>),
    Piped(Pipe),
    Ended,
}

impl Flow {
    pub fn new(first: Vec<u8>) -> Self {
        Self { state: Phase::holding(first), bulk: false, leaves_open: false }
    }

    /// Ready once the sender has finished or the receiver has gone. The latter is no error, since
    /// its last words may still be on their way in the other direction.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        from: &impl Socket,
        to: &impl Socket,
        filter: &mut impl Filter,
        delivered: &AtomicU64,
    ) -> Poll<io::Result<()>> {
        loop {
            let written = match self.state {
                Phase::Ended => return Poll::Ready(Ok(())),
                Phase::Reading if filter.has_refused() => {
                    self.end(to);
                    0
                }
                Phase::Reading => {
                    ready!(from.poll_readable(context))?;
                    match self.read(from, to, filter) {
                        Err(error) if error.kind() == WouldBlock => 0,
                        outcome => outcome?,
                    }
                }
                Phase::Bytes(_) | Phase::Piped(_) => {
                    ready!(to.poll_writable(context))?;
                    self.write(to)
                }
            };
            delivered.fetch_add(written as u64, Relaxed);
        }
    }

    /// Returns how many bytes it could pass on at once.
    fn read(
        &mut self,
        from: &impl Socket,
        to: &impl Socket,
        filter: &mut impl Filter,
    ) -> io::Result<usize> {
        match (self.bulk && filter.unseen() >= COPY_BYTES).then(Pipe::take).flatten() {
            Some(pipe) => self.splice(pipe, from, to, filter).map(|()| 0),
            None => self.copy(from, to, filter),
        }
    }

    fn splice(
        &mut self,
        mut pipe: Pipe,
        from: &impl Socket,
        to: &impl Socket,
        filter: &mut impl Filter,
    ) -> io::Result<()> {
        let moved = from.attempt(Interest::READABLE, || pipe.fill(from, filter.unseen()));
        if pipe.is_empty() {
            pipe.give_back();
        } else {
            self.state = Phase::Piped(pipe);
        }
        match moved? {
            0 => self.end(to),
            moved => {
                self.bulk = moved >= COPY_BYTES;
                filter.went_unseen(moved);
            }
        }
        Ok(())
    }

    fn copy(
        &mut self,
        from: &impl Socket,
        to: &impl Socket,
        filter: &mut impl Filter,
    ) -> io::Result<usize> {
        let mut buffer = [MaybeUninit::uninit(); COPY_BYTES];
        let ((bytes, _), _) =
            from.attempt(Interest::READABLE, || Ok(recv(from, &mut buffer, RecvFlags::empty())?))?;
        if bytes.is_empty() {
            match filter.finish() {
                rest if rest.is_empty() => self.end(to),
                // The next read finds the end again.
                rest => self.state = Phase::Bytes(rest),
            }
            return Ok(0);
        }
        self.bulk = bytes.len() == COPY_BYTES;
        if !self.bulk {
            // A short read emptied the socket: wait for the next event without asking again. No
            // event can be lost in between, as this thread is the one that collects them.
            from.attempt(Interest::READABLE, || Err::<(), _>(WouldBlock.into())).ok();
        }
        let bytes = filter.pass(bytes)?;
        // An error shows again when the rest is written.
        let written = send(to, &bytes, SendFlags::NOSIGNAL).unwrap_or(0);
        self.state = Phase::holding(bytes[written..].to_vec());
        Ok(written)
    }

    fn write(&mut self, to: &impl Socket) -> usize {
        let outcome = to.attempt(Interest::WRITABLE, || match &mut self.state {
            Phase::Bytes(bytes) => {
                let written = send(to, bytes, SendFlags::NOSIGNAL)?;
                bytes.drain(..written);
                Ok(written)
            }
            Phase::Piped(pipe) => pipe.drain(to),
            Phase::Reading | Phase::Ended => Ok(0),
        });
        match (&outcome, mem::replace(&mut self.state, Phase::Reading)) {
            (Err(error), _) if error.kind() != WouldBlock => self.state = Phase::Ended,
            (_, Phase::Bytes(bytes)) => self.state = Phase::holding(bytes),
            (_, Phase::Piped(pipe)) if pipe.is_empty() => pipe.give_back(),
            (_, unfinished) => self.state = unfinished,
        }
        outcome.unwrap_or(0)
    }

    fn end(&mut self, to: &impl Socket) {
        if !self.leaves_open {
            // It fails only if the receiver has gone already.
            shutdown(to, Shutdown::Write).ok();
        }
        self.state = Phase::Ended;
    }
}

impl Phase {
    fn holding(bytes: Vec<u8>) -> Self {
        if bytes.is_empty() { Self::Reading } else { Self::Bytes(bytes) }
    }
}
