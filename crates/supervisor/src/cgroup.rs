//! The container's own counters and limits, under either version of cgroups.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Pid, Resource, getrlimit};
use wire::gvisor::is_the_kernel as is_gvisor;

use crate::sys;

/// How often a limit on processes was reached that the supervisor keeps itself.
pub static LIMIT_HITS: AtomicU64 = AtomicU64::new(0);

/// The files stay open, since they are wanted most when the container has run out of something.
/// They only explain and tidy up: where one is missing, its counter stays at zero.
pub struct Cgroup {
    memory_events: Option<File>,
    pids_events: Option<File>,
    pids_max: Option<File>,
}

impl Cgroup {
    pub fn open() -> Self {
        Self {
            memory_events: open("memory.events", "memory/memory.oom_control"),
            pids_events: open("pids.events", "pids/pids.events"),
            pids_max: open("pids.max", "pids/pids.max"),
        }
    }

    pub fn oom_kills(&self) -> u64 {
        number(self.memory_events.as_ref(), "oom_kill ").unwrap_or(0)
    }

    pub fn pids_limit_hits(&self) -> u64 {
        // gVisor counts no refusals, so each look that finds it full stands for one.
        let all = || sys::other_processes().chain([Pid::INIT]).map(sys::threads).sum();
        if is_gvisor() && self.pids_limit().is_some_and(|limit| limit <= all()) {
            LIMIT_HITS.fetch_add(1, Ordering::Relaxed);
        }
        number(self.pids_events.as_ref(), "max ").unwrap_or(0) + LIMIT_HITS.load(Ordering::Relaxed)
    }

    pub fn pids_limit(&self) -> Option<u64> {
        if is_gvisor() {
            return getrlimit(Resource::Nproc).maximum;
        }
        number(self.pids_max.as_ref(), "")
    }
}

pub fn open(v2: &str, v1: &str) -> Option<File> {
    [v2, v1].iter().find_map(|name| File::open(format!("/sys/fs/cgroup/{name}")).ok())
}

/// From the line that begins with `prefix`.
pub fn number(file: Option<&File>, prefix: &str) -> Option<u64> {
    read(file, |text| number_in(text, prefix))
}

pub fn number_in(text: &str, prefix: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(prefix)?.trim().parse().ok())
}

pub fn read<T>(file: Option<&File>, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut text = [0; 4096];
    let length = file?.read_at(&mut text, 0).ok()?;
    parse(str::from_utf8(&text[..length]).ok()?)
}
