//! The bounded hand-over from the tunnels' thread to one output's thread.
//!
//! A record beyond the rate, or beyond the room left by a blocked output, is merged with its like.
//! So is one that could not be written, and it is tried again.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use tokio::sync::oneshot;
use wire::audit::{AuditRecord, Totals, Verdict};

use super::to_lines;
use crate::lock;

const MAX_PENDING: usize = 4096;
const MAX_MERGED_DENIALS: usize = 64;
/// Records that arrive this soon after a write share the next one, and cost no wake-up.
const BATCH: Duration = Duration::from_millis(20);
const MERGED_EVERY: Duration = Duration::from_secs(1);

/// Takes whole lines.
pub trait AuditOutput: Send + 'static {
    fn put(&mut self, lines: &[u8]) -> io::Result<()>;

    /// These cannot be tried again.
    fn put_last(&mut self, lines: &[u8]) -> io::Result<()> {
        self.put(lines)
    }
}

pub struct Queue(Arc<Shared>);

struct Shared {
    state: Mutex<Backlog>,
    changed: Condvar,
}

struct Backlog {
    pending: Vec<AuditRecord>,
    merged: Totals,
    /// Apart, so that a flood of refusals costs the allowed tunnels no detail.
    allowed: Rate,
    refused: Rate,
    /// Each hears whether the next write succeeds.
    waiting: Vec<oneshot::Sender<bool>>,
    failing: bool,
    writer_asleep: bool,
    closing: bool,
    written: bool,
}

impl Queue {
    pub fn spawn(output: impl AuditOutput) -> io::Result<Self> {
        let state = Backlog {
            pending: Vec::new(),
            merged: Totals::default(),
            allowed: Rate::new(1000, 50_000),
            refused: Rate::new(50, 1000),
            waiting: Vec::new(),
            failing: false,
            writer_asleep: false,
            closing: false,
            written: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let writer = Arc::clone(&shared);
        thread::Builder::new().name("audit".into()).spawn(move || writer.write_to(output))?;
        Ok(Self(shared))
    }

    pub fn push(&self, record: AuditRecord) {
        let mut state = lock(&self.0.state);
        let allowed = record.subject().is_some_and(|subject| subject.verdict == Verdict::Allowed);
        let rate = if allowed { &mut state.allowed } else { &mut state.refused };
        if rate.admit() && state.pending.len() < MAX_PENDING {
            state.pending.push(record);
        } else {
            state.merged.add(record, MAX_MERGED_DENIALS);
        }
        if mem::take(&mut state.writer_asleep) {
            drop(state);
            self.0.changed.notify_all();
        }
    }

    /// Whether the last write failed.
    pub fn is_failing(&self) -> bool {
        lock(&self.0.state).failing
    }

    /// Writes all that was pushed, and returns whether that succeeded.
    pub async fn flush(&self) -> bool {
        let (sender, outcome) = oneshot::channel();
        lock(&self.0.state).waiting.push(sender);
        self.0.changed.notify_all();
        outcome.await.unwrap_or(false)
    }

    pub fn close(&self) {
        lock(&self.0.state).closing = true;
        self.0.changed.notify_all();
    }

    pub fn wait_until_written(&self, deadline: Instant) {
        self.0.wait(deadline.saturating_duration_since(Instant::now()), |state| state.written);
    }
}

impl Shared {
    fn write_to(&self, mut output: impl AuditOutput) {
        let mut merged_due = Instant::now();
        loop {
            let mut state = self.wait_for_work();
            let (closing, is_urgent) = (state.closing, state.is_urgent());
            let waiting = mem::take(&mut state.waiting);
            let mut batch = mem::take(&mut state.pending);
            let is_due = is_urgent || state.failing || Instant::now() >= merged_due;
            if is_due && !state.merged.is_empty() {
                batch.extend(mem::take(&mut state.merged).into_records());
                merged_due = Instant::now() + MERGED_EVERY;
            }
            drop(state);

            let lines = to_lines(&batch);
            let outcome = if closing { output.put_last(&lines) } else { output.put(&lines) };
            let mut state = lock(&self.state);
            state.failing = outcome.is_err();
            if state.failing {
                batch.into_iter().for_each(|record| state.merged.add(record, MAX_MERGED_DENIALS));
            }
            state.written = closing;
            drop(state);
            for waiter in waiting {
                waiter.send(outcome.is_ok()).ok();
            }
            if closing {
                return self.changed.notify_all();
            }
            self.wait(if outcome.is_ok() { BATCH } else { MERGED_EVERY }, Backlog::is_urgent);
        }
    }

    fn wait_for_work(&self) -> MutexGuard<'_, Backlog> {
        let idle = |state: &mut Backlog| {
            state.writer_asleep =
                state.pending.is_empty() && state.merged.is_empty() && !state.is_urgent();
            state.writer_asleep
        };
        self.changed.wait_while(lock(&self.state), idle).unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self, at_most: Duration, until: impl Fn(&Backlog) -> bool) {
        drop(self.changed.wait_timeout_while(lock(&self.state), at_most, |state| !until(state)));
    }
}

impl Backlog {
    fn is_urgent(&self) -> bool {
        self.closing || !self.waiting.is_empty()
    }
}

/// Admits `per_second` on average, and `burst` at once.
struct Rate {
    interval: Duration,
    credit: Duration,
    /// When all that was admitted would have been written at the steady rate.
    busy_until: Instant,
}

impl Rate {
    fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, credit: interval * burst, busy_until: Instant::now() }
    }

    fn admit(&mut self) -> bool {
        let now = Instant::now();
        let admitted = self.busy_until < now + self.credit;
        if admitted {
            self.busy_until = self.busy_until.max(now) + self.interval;
        }
        admitted
    }
}
