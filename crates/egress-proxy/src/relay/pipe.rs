//! The pipes that `splice` needs, lent out only while they hold bytes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use crate::lock;

const CAPACITY: usize = 256 * 1024;
/// Receivers that have stopped reading can hold no more than this many.
const MAX_PIPES: usize = 64;
const MAX_SPARE: usize = 8;

static SPARE: Mutex<Vec<Pipe>> = Mutex::new(Vec::new());
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Dropping one closes it, so one tunnel's bytes can never reach another.
pub struct Pipe {
    read_end: OwnedFd,
    write_end: OwnedFd,
    held: usize,
}

impl Pipe {
    /// `None` when there are too many, or no descriptors.
    pub fn take() -> Option<Self> {
        lock(&SPARE).pop().or_else(Self::open)
    }

    pub fn give_back(self) {
        let mut spare = lock(&SPARE);
        if self.is_empty() && spare.len() < MAX_SPARE {
            spare.push(self);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub fn fill(&mut self, from: impl AsFd, at_most: usize) -> io::Result<usize> {
        let length = at_most.min(CAPACITY);
        let moved = splice(from, None, &self.write_end, None, length, SpliceFlags::NONBLOCK)?;
        self.held += moved;
        Ok(moved)
    }

    pub fn drain(&mut self, to: impl AsFd) -> io::Result<usize> {
        let moved = splice(&self.read_end, None, to, None, self.held, SpliceFlags::NONBLOCK)?;
        self.held -= moved;
        Ok(moved)
    }

    fn open() -> Option<Self> {
        if OPEN.load(Relaxed) >= MAX_PIPES {
            return None;
        }
        let (read_end, write_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // Past the user's quota of pipe pages it stays small, and still works.
        fcntl_setpipe_size(&write_end, CAPACITY).ok();
        OPEN.fetch_add(1, Relaxed);
        Some(Self { read_end, write_end, held: 0 })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
