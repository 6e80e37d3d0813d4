//! The one pipe through which `splice` moves the bytes of every flow. It is empty between calls.
//!
//! The kernel has a quota of pipe pages for each user, by default 16,384, past which new pipes are
//! tiny. Every `egress` of a host has the same user, so none may take more as its load grows.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, read};
use rustix::pipe::{
    PipeFlags, SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with, splice,
};

use crate::lock;

/// 64 pages, so 120 instances leave over half of the quota.
pub const CAPACITY: usize = 256 * 1024;
/// Only for the length of one call. The kernel refuses it past the quota or `pipe-max-size`.
const ENLARGED: usize = 1024 * 1024;
/// Through a smaller one, `splice` is no faster than copying.
const MIN_CAPACITY: usize = 64 * 1024;
const RETRY: Duration = Duration::from_secs(1);

static SHELF: Mutex<Shelf> = Mutex::new(Shelf { pipe: None, failed: None });

/// Dropping it closes it, so one tunnel's bytes can never reach another.
pub struct Pipe {
    read_end: OwnedFd,
    write_end: OwnedFd,
}

/// What became of the bytes that were taken from the sender.
#[derive(Default)]
pub struct Spliced {
    pub delivered: usize,
    /// What the receiver had no room for.
    pub rest: Vec<u8>,
}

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

    /// Moves what `from` has now, if anything. To ask for more than [`CAPACITY`] takes two more system calls.
    pub fn pass(self, from: impl AsFd, to: impl AsFd, at_most: usize) -> io::Result<Spliced> {
        let is_enlarged = at_most > CAPACITY && self.resize(ENLARGED);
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
        if !is_enlarged || self.resize(CAPACITY) {
            lock(&SHELF).pipe = Some(self);
        }
        spliced
    }

    fn resize(&self, capacity: usize) -> bool {
        fcntl_setpipe_size(&self.write_end, capacity).is_ok()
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
        let pipe = Self { read_end, write_end };
        let is_useful = pipe.resize(CAPACITY)
            || fcntl_getpipe_size(&pipe.write_end).is_ok_and(|bytes| bytes >= MIN_CAPACITY);
        is_useful.then_some(pipe)
    }
}
