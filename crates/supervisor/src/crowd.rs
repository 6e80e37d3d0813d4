//! Keeps the limit on processes where the runtime sets none.
//!
//! `RLIMIT_NPROC` counts a user across the whole node, and a filter that held up `fork` would make it
//! fail on any signal. So a thread of PID 1 reads the kernel's count, and kills what is too much.

use std::collections::HashMap;
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result};
use rustix::process::Pid;
use wire::layout::{EXIT_OUR_FAULT, LAST_WORDS_PROCESSES};

use crate::cgroup::{self, LIMIT_HITS};
use crate::{priority, standstill, sys};

const LOOK: Duration = Duration::from_millis(25);
/// After so many new highs over the limit, they multiply faster than they can be listed.
const OUTRUN: u32 = 2;
/// After so many, every process is killed.
const HOPELESS: u32 = 16;

static LIMIT: AtomicU64 = AtomicU64::new(0);

pub fn limit_to(limit: u64) -> Result<()> {
    let counter = cgroup::open("pids.current", "pids/pids.current");
    let counter = counter.context("the node does not count a container's processes")?;
    let (started, thread_id) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let _ = started.send(sys::block_every_signal().map(|()| rustix::thread::gettid()));
        // The app must not outlive its watcher.
        let _ = panic::catch_unwind(|| watch(&counter, limit));
        sys::exit(EXIT_OUR_FAULT)
    })?;
    priority::protect(thread_id.recv()??)?;
    LIMIT.store(limit, Ordering::Relaxed);
    Ok(())
}

/// The one that is being kept.
pub fn limit() -> Option<u64> {
    Some(LIMIT.load(Ordering::Relaxed)).filter(|limit| *limit > 0)
}

fn watch(counter: &File, limit: u64) {
    let count = || cgroup::number(Some(counter), "");
    // The killed count until they are reaped, which can take long. So only growth calls for more.
    let (mut highest, mut highs) = (limit, 0);
    while let Some(now) = count() {
        if now <= limit {
            (highest, highs) = (limit, 0);
        } else if now > highest {
            (highest, highs) = (now, highs + 1);
            if highs == 1 {
                LIMIT_HITS.fetch_add(1, Ordering::Relaxed);
            }
            if highs > HOPELESS {
                sys::kill(-1, libc::SIGKILL);
            } else if highs > OUTRUN || now > 2 * limit {
                standstill::for_a_moment(|| thin_out(limit, count));
            } else {
                thin_out(limit, count);
            }
            // Last, since a log that nobody reads would hold this up.
            if highs == 1 {
                crate::report(format_args!("{LAST_WORDS_PROCESSES}, so processes were killed"));
            }
        } else {
            thin_out(limit, count);
        }
        thread::sleep(LOOK);
    }
}

/// Kills the app or a command, whichever has the most threads, and so on until the rest fit.
fn thin_out(limit: u64, count: impl Fn() -> Option<u64>) {
    let mut families = HashMap::<_, (u64, Vec<Pid>)>::new();
    // The app can lower our limit on descriptors.
    let Ok(others) = sys::try_other_processes() else { return sys::kill(-1, libc::SIGKILL) };
    for pid in others {
        let (threads, members) = families.entry(sys::mark_of(pid)).or_default();
        *threads += sys::threads(pid);
        members.push(pid);
    }
    let mut families = Vec::from_iter(families.into_values());
    families.sort_unstable_by_key(|(threads, _)| *threads);
    // Those that were killed last time may have gone meanwhile, and then nobody else is at fault.
    let listed = sys::threads(Pid::INIT) + families.iter().map(|(threads, _)| threads).sum::<u64>();
    let mut left = listed.min(count().unwrap_or(u64::MAX));
    while let Some((threads, members)) = families.pop().filter(|_| left > limit) {
        members.iter().for_each(|pid| sys::kill(pid.as_raw_pid(), libc::SIGKILL));
        left = left.saturating_sub(threads);
    }
}
