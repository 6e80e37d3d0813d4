//! One direction of a relay.
//!
//! A small message is copied through the stack, which is cheaper than `splice`.

use std::io::{self, ErrorKind::WouldBlock};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use egress_policy::Filter;
use rustix::io::ioctl_fionread;
use rustix::net::sockopt::socket_send_buffer_size;

use super::held::Held;
use super::pipe::{self, Pipe, Spliced};
use crate::socket::{Socket, Way};

const COPY_BYTES: usize = 8 * 1024;
/// For bulk that a filter must see, or for which there is no pipe.
const BULK_COPY_BYTES: usize = 128 * 1024;

pub struct Flow {
    /// Nothing more is read while there is any.
    held: Option<Box<Held>>,
    phase: Phase,
    /// How much may be spliced before the receiver is asked again. What it has no room for is best
    /// left with the kernel.
    room: u32,
    /// Whether the receiver is not to be told of the end.
    pub leaves_open: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Small,
    /// A read has filled the buffer, so it pays to ask how much is waiting.
    Bulk,
    /// All that the sender had has gone on.
    Finished,
    /// The filter or the receiver takes no more.
    Cut,
}

impl Flow {
    pub fn new(first: Vec<u8>) -> Self {
        Self { held: Held::new(first), phase: Phase::Small, room: 0, leaves_open: false }
    }

    pub fn has_finished(&self) -> bool {
        self.phase == Phase::Finished
    }

    /// Ready once the sender has finished or the receiver has gone. The latter is no error, since
    /// its last words may still be on their way in the other direction.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        from: &Socket,
        to: &Socket,
        filter: &mut impl Filter,
        delivered: &AtomicU64,
    ) -> Poll<io::Result<()>> {
        loop {
            let written = match (self.phase, &mut self.held) {
                (Phase::Finished | Phase::Cut, _) => return Poll::Ready(Ok(())),
                (_, Some(held)) => {
                    let outcome = ready!(poll_receiver(context, from, to, || held.send(to)));
                    self.held.take_if(|held| held.is_sent() || outcome.is_err());
                    outcome.inspect_err(|_| self.phase = Phase::Cut).unwrap_or(0)
                }
                _ if filter.has_refused() => {
                    self.end(to, Phase::Cut);
                    0
                }
                (Phase::Bulk, _) if self.room == 0 => {
                    self.room = ready!(poll_receiver(context, from, to, || room(to)))?;
                    0
                }
                _ => ready!(from.poll_call(Way::Read, context, || self.read(from, to, filter)))?,
            };
            delivered.fetch_add(written as u64, Relaxed);
        }
    }

    /// Returns how many bytes it could pass on at once.
    fn read(&mut self, from: &Socket, to: &Socket, filter: &mut impl Filter) -> io::Result<usize> {
        let may_splice = self.phase == Phase::Bulk && Held::is_within_budget();
        let waiting = if may_splice { ioctl_fionread(from).unwrap_or(0) as usize } else { 0 };
        let length = waiting.min(filter.unseen()).min(self.room as usize);
        let Some(pipe) = (length >= COPY_BYTES).then(Pipe::take).flatten() else {
            if waiting > COPY_BYTES {
                return self.copy::<BULK_COPY_BYTES>(from, to, filter);
            }
            return self.copy::<COPY_BYTES>(from, to, filter);
        };
        let Spliced { delivered, rest } = pipe.pass(from, to, length)?;
        let taken = delivered + rest.len();
        if taken == 0 {
            // A copy finds out why.
            self.phase = Phase::Small;
        }
        filter.went_unseen(taken);
        self.held = Held::new(rest);
        self.use_room(taken);
        Ok(delivered)
    }

    /// Not inlined, or every small message would touch the large buffer's pages.
    #[inline(never)]
    fn copy<const BYTES: usize>(
        &mut self,
        from: &Socket,
        to: &Socket,
        filter: &mut impl Filter,
    ) -> io::Result<usize> {
        let mut buffer = [MaybeUninit::uninit(); BYTES];
        let bytes = from.receive(&mut buffer)?;
        if bytes.is_empty() {
            // If anything is held, the next read finds the end again.
            self.held = Held::new(filter.finish());
            if self.held.is_none() {
                self.end(to, Phase::Finished);
            }
            return Ok(0);
        }
        if bytes.len() == BYTES {
            self.phase = Phase::Bulk;
        }
        let bytes = filter.pass(bytes)?;
        // An error shows again when the rest is written.
        let written = to.send(&bytes).unwrap_or(0);
        self.held = Held::new(bytes[written..].to_vec());
        self.use_room(bytes.len());
        Ok(written)
    }

    /// A remainder that would cut the next piece short is not worth keeping.
    fn use_room(&mut self, taken: usize) {
        let left = (self.room as usize).saturating_sub(taken);
        let is_kept = self.held.is_none() && left >= taken.min(pipe::CAPACITY);
        self.room = if is_kept { left as u32 } else { 0 };
    }

    fn end(&mut self, to: &Socket, phase: Phase) {
        if !self.leaves_open {
            // It fails only if the receiver has gone already.
            to.end_output().ok();
        }
        self.phase = phase;
    }
}

/// While the receiver is waited for, the sender's packets need wake nobody.
fn poll_receiver<T>(
    context: &mut Context<'_>,
    from: &Socket,
    to: &Socket,
    call: impl FnMut() -> io::Result<T>,
) -> Poll<io::Result<T>> {
    let outcome = to.poll_call(Way::Write, context, call);
    if outcome.is_pending() {
        from.ignore_input();
    }
    outcome
}

/// How many bytes `to` is likely to take. A socket is writable only while a third of its buffer is
/// free. The kernel enlarges only a buffer that has been full, so a small one is given too much.
fn room(to: &Socket) -> io::Result<u32> {
    if !to.is_ready_now(Way::Write) {
        return Err(WouldBlock.into());
    }
    Ok((socket_send_buffer_size(to)? / 3).max(pipe::CAPACITY) as u32)
}
