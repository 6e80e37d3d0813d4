//! The last measurement, for whoever watches the container. While nobody does, it costs nothing.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A measurement for a watcher's sake comes after a rest of this many times the last one's length.
const REST: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Gauge(Mutex<Option<Measurement>>);

struct Measurement {
    bytes: u64,
    limit: u64,
    stale_at: Instant,
    was_read: bool,
}

impl Gauge {
    /// The bytes held, and their limit.
    pub fn read(&self) -> Option<(u64, u64)> {
        let mut last = self.last();
        let last = last.as_mut()?;
        last.was_read = true;
        Some((last.bytes, last.limit))
    }

    pub(super) fn wants_measuring(&self) -> bool {
        self.last().as_ref().is_some_and(|it| it.was_read && Instant::now() >= it.stale_at)
    }

    pub(super) fn set(&self, bytes: u64, limit: u64, took: Duration) {
        let stale_at = Instant::now() + SHORTEST_REST.max(took * REST);
        *self.last() = Some(Measurement { bytes, limit, stale_at, was_read: false });
    }

    fn last(&self) -> MutexGuard<'_, Option<Measurement>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
