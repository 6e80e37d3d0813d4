//! Keeps the limit on processes where the runtime sets none.
//!
//! `RLIMIT_NPROC` counts a user across the whole node, and a filter that held up `fork` would make it
//! fail on any signal. So a thread of PID 1 reads the kernel's count, and kills what is too much.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result};
use rustix::process::Pid;
use wire::layout::{EXIT_OUR_FAULT, LAST_WORDS_PROCESSES};

use crate::cgroup::{self, LIMIT_HITS};
use crate::{priority, sys};

const LOOK: Duration = Duration::from_millis(25);
/// After so many looks in a row over the limit, every process is killed.
const MAX_LOOKS_OVER: u32 = 8;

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
    let mut looks_over = 0;
    while let Some(now) = count() {
        looks_over = if now > limit { looks_over + 1 } else { 0 };
        if looks_over == 1 {
            LIMIT_HITS.fetch_add(1, Ordering::Relaxed);
        }
        // Listing them would give a fork bomb time to grow.
        if looks_over > MAX_LOOKS_OVER || now > 4 * limit {
            sys::kill(-1, libc::SIGKILL);
        } else if looks_over > 0 {
            let family = largest_family();
            // Those that were killed last time may have gone meanwhile.
            if count() > Some(limit) {
                family.iter().for_each(|pid| sys::kill(pid.as_raw_pid(), libc::SIGKILL));
            }
        }
        if looks_over == 1 {
            crate::report(format_args!("{LAST_WORDS_PROCESSES}, so processes were killed"));
        }
        thread::sleep(LOOK);
    }
}

/// The app's processes or one command's, whichever have the most threads.
fn largest_family() -> Vec<Pid> {
    let mut families = HashMap::<_, (u64, Vec<Pid>)>::new();
    for pid in sys::other_processes() {
        let tasks = fs::metadata(format!("/proc/{}/task", pid.as_raw_pid()));
        let (threads, members) = families.entry(sys::mark_of(pid)).or_default();
        *threads += tasks.map_or(0, |folder| folder.nlink().saturating_sub(2));
        members.push(pid);
    }
    families.into_values().max_by_key(|(threads, _)| *threads).unwrap_or_default().1
}
