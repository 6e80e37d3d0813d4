//! Bytes that were read and that the receiver has not taken yet.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::socket::Socket;

/// Past this many in all, flows read only a little at a time.
pub const BUDGET: usize = 16 << 20;

static TOTAL: AtomicUsize = AtomicUsize::new(0);

pub struct Held {
    bytes: Vec<u8>,
    sent: usize,
}

impl Held {
    /// Boxed, since most flows hold nothing.
    pub fn new(bytes: Vec<u8>) -> Option<Box<Self>> {
        if bytes.is_empty() {
            return None;
        }
        TOTAL.fetch_add(bytes.len(), Relaxed);
        Some(Box::new(Self { bytes, sent: 0 }))
    }

    pub fn is_within_budget() -> bool {
        TOTAL.load(Relaxed) < BUDGET
    }

    pub fn is_sent(&self) -> bool {
        self.sent == self.bytes.len()
    }

    pub fn send(&mut self, to: &Socket) -> io::Result<usize> {
        let written = to.send(&self.bytes[self.sent..])?;
        self.sent += written;
        Ok(written)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.bytes.len(), Relaxed);
    }
}
