//! Stops and continues every other process so that no parent notices. A shell that saw its job stop
//! would take the terminal back, and leave the job in the background.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use crate::sys;

/// For all parents together. One that waits for a disk may take any time.
const PATIENCE: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_micros(200);
const MAX_DEPTH: usize = 64;

static IS_IN_FORCE: AtomicBool = AtomicBool::new(false);

pub fn stop_all() {
    IS_IN_FORCE.store(true, Ordering::SeqCst);
    let (processes, until) = (parents_first(), Instant::now() + PATIENCE);
    for (pid, parent) in processes {
        // A signal takes effect only when its process next runs.
        let runs = |(state, _)| !"TtZ".contains(state);
        while parent > 1 && stat(parent).is_some_and(runs) && Instant::now() < until {
            thread::sleep(GLANCE);
        }
        sys::kill(pid, libc::SIGSTOP);
    }
    sys::kill(-1, libc::SIGSTOP);
}

pub fn continue_all() {
    IS_IN_FORCE.store(false, Ordering::SeqCst);
    parents_first().into_iter().rev().for_each(|(pid, _)| sys::kill(pid, libc::SIGCONT));
    sys::kill(-1, libc::SIGCONT);
}

/// For another thread, which cannot wait for parents. It never lifts [`stop_all`].
pub fn for_a_moment(work: impl FnOnce()) {
    sys::kill(-1, libc::SIGSTOP);
    work();
    if !IS_IN_FORCE.load(Ordering::SeqCst) {
        sys::kill(-1, libc::SIGCONT);
        if IS_IN_FORCE.load(Ordering::SeqCst) {
            sys::kill(-1, libc::SIGSTOP);
        }
    }
}

/// Each process but ours, with its parent.
fn parents_first() -> Vec<(i32, i32)> {
    let pids = sys::other_processes().map(|pid| pid.as_raw_pid());
    let parents: HashMap<i32, i32> = pids.filter_map(|pid| Some((pid, stat(pid)?.1))).collect();
    let mut processes = Vec::from_iter(parents.clone());
    processes.sort_by_cached_key(|(pid, _)| {
        iter::successors(Some(pid), |it| parents.get(it)).take(MAX_DEPTH).count()
    });
    processes
}

/// Its state and its parent, which follow a name that may hold anything.
fn stat(pid: i32) -> Option<(char, i32)> {
    let text = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let mut fields = text.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}
