//! The bounded hand-over from the tunnels' thread to one output's thread.
//!
//! A record beyond the rate, or beyond the room left by a blocked output, is merged with its like.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use wire::audit::{Event, Record, Totals, Verdict};

use super::{now, to_lines};
use crate::lock;

const MAX_PENDING: usize = 4096;
const MAX_MERGED_DENIALS: usize = 64;
/// Records that arrive this soon after a write share the next one, and cost no wake-up.
const BATCH: Duration = Duration::from_millis(20);
const MERGED_EVERY: Duration = Duration::from_secs(1);

pub struct Queue(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    pending: Vec<Record>,
    merged: Totals,
    /// Apart, so that a flood of refusals costs the allowed tunnels no detail.
    allowed: Rate,
    refused: Rate,
    writer_asleep: bool,
    closing: bool,
    written: bool,
}

impl Queue {
    pub fn spawn(output: Box<dyn Write + Send>) -> io::Result<Self> {
        let state = State {
            pending: Vec::new(),
            merged: Totals::default(),
            allowed: Rate::new(1000, 50_000),
            refused: Rate::new(50, 1000),
            writer_asleep: false,
            closing: false,
            written: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let writer = Arc::clone(&shared);
        thread::Builder::new().name("audit".into()).spawn(move || writer.write_to(output))?;
        Ok(Self(shared))
    }

    pub fn push(&self, record: Record) {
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

    pub fn close(&self) {
        lock(&self.0.state).closing = true;
        self.0.changed.notify_all();
    }

    pub fn wait_until_written(&self, deadline: Instant) {
        self.0.wait(deadline.saturating_duration_since(Instant::now()), |state| state.written);
    }
}

impl Shared {
    fn write_to(&self, mut output: Box<dyn Write + Send>) {
        let mut merged_due = Instant::now();
        let mut lost = 0;
        loop {
            let mut state = self.wait_for_work();
            let closing = state.closing;
            let mut batch = mem::take(&mut state.pending);
            if !state.merged.is_empty() && (closing || Instant::now() >= merged_due) {
                batch.extend(mem::take(&mut state.merged).into_records());
                merged_due = Instant::now() + MERGED_EVERY;
            }
            drop(state);

            if lost > 0 {
                batch.push(Record::new(now(), lost, Event::Dropped));
            }
            let count = batch.iter().map(|record| record.count).sum();
            let outcome = output.write_all(&to_lines(batch)).and_then(|()| output.flush());
            lost = if outcome.is_ok() { 0 } else { count };

            if closing {
                lock(&self.state).written = true;
                return self.changed.notify_all();
            }
            self.wait(BATCH, |state| state.closing);
        }
    }

    fn wait_for_work(&self) -> MutexGuard<'_, State> {
        let idle = |state: &mut State| {
            state.writer_asleep =
                state.pending.is_empty() && state.merged.is_empty() && !state.closing;
            state.writer_asleep
        };
        self.changed.wait_while(lock(&self.state), idle).unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self, at_most: Duration, until: impl Fn(&State) -> bool) {
        drop(self.changed.wait_timeout_while(lock(&self.state), at_most, |state| !until(state)));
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
