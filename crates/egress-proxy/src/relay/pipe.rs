//! The one pipe through which `splice` moves the bytes of every flow. It is empty between calls.
//!
//! The kernel has a quota of pipe pages for each user, by default 16,384, past which new pipes are
//! tiny. Every `egress` of a host has the same user, so stalled tunnels must hold none of it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, read};
use rustix::pipe::{
    PipeFlags, SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with, splice,
};
use tokio::time::sleep;

use crate::lock;

/// 64 pages, so 120 instances leave over half of the quota.
pub const CAPACITY: usize = 256 * 1024;
/// While larger pieces are waiting. The kernel refuses it past the quota or `pipe-max-size`.
const ENLARGED: usize = 1024 * 1024;
const ENLARGED_FOR: Duration = Duration::from_millis(50);
/// Through a smaller one, `splice` is no faster than copying.
const MIN_CAPACITY: usize = 64 * 1024;
const RETRY: Duration = Duration::from_secs(1);

static SHELF: Mutex<Shelf> = Mutex::new(Shelf { pipe: None, failed: None });

/// Dropping it closes it, so one tunnel's bytes can never reach another.
pub struct Pipe {
    read_end: OwnedFd,
    write_end: OwnedFd,
    is_enlarged: bool,
}

/// What became of the bytes that were taken from the sender.
#[derive(Default)]
pub struct Spliced {
    pub delivered: usize,
    /// What the receiver had no room for.
    pub rest: Vec<u8>,
}

/// Dropping it makes the pipe small again, or else closes it.
struct Enlargement;

struct Shelf {
    pipe: Option<Pipe>,
    /// When a pipe could last not be had.
    failed: Option<Instant>,
}

impl Pipe {
    /// `None` while the descriptors or the quota are used up.
    pub fn take() -> Option<Self> {
        let mut shelf = lock(&SHELF);
        if shelf.pipe.is_none() && shelf.failed.is_none_or(|at| at.elapsed() >= RETRY) {
            shelf.pipe = Self::open();
            shelf.failed = shelf.pipe.is_none().then(Instant::now);
        }
        shelf.pipe.take()
    }

    /// Moves what `from` has now, if anything.
    pub fn pass(mut self, from: impl AsFd, to: impl AsFd, at_most: usize) -> io::Result<Spliced> {
        if at_most > CAPACITY && !self.is_enlarged && self.resize(ENLARGED) {
            let enlargement = Enlargement;
            tokio::spawn(sleep(ENLARGED_FOR).map(|()| drop(enlargement)));
        }
        let flags = SpliceFlags::NONBLOCK;
        let spliced = match splice(from, None, &self.write_end, None, at_most, flags) {
            Ok(0) | Err(Errno::AGAIN) => Ok(Spliced::default()),
            Ok(taken) => {
                // An error shows again when the rest is written.
                let delivered = splice(&self.read_end, None, to, None, taken, flags).unwrap_or(0);
                Ok(Spliced { delivered, rest: self.empty(taken - delivered)? })
            }
            Err(error) => Err(error.into()),
        };
        lock(&SHELF).pipe = Some(self);
        spliced
    }

    fn resize(&mut self, capacity: usize) -> bool {
        let is_done = fcntl_setpipe_size(&self.write_end, capacity).is_ok();
        if is_done {
            self.is_enlarged = capacity > CAPACITY;
        }
        is_done
    }

    fn empty(&self, length: usize) -> io::Result<Vec<u8>> {
        let mut rest = Vec::with_capacity(length);
        while rest.len() < length {
            read(&self.read_end, spare_capacity(&mut rest))?;
        }
        Ok(rest)
    }

    fn open() -> Option<Self> {
        let (read_end, write_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        let mut pipe = Self { read_end, write_end, is_enlarged: false };
        let is_useful = pipe.resize(CAPACITY)
            || fcntl_getpipe_size(&pipe.write_end).is_ok_and(|bytes| bytes >= MIN_CAPACITY);
        is_useful.then_some(pipe)
    }
}

impl Drop for Enlargement {
    fn drop(&mut self) {
        lock(&SHELF).pipe.take_if(|pipe| pipe.is_enlarged && !pipe.resize(CAPACITY));
    }
}
