//! Finds every process that descends from a command.
//!
//! A container has no cgroups of its own to make, and `setsid` or a double fork hides a process's
//! origin. So each command gets a number of its own as `RLIMIT_LOCKS`, a limit that Linux has not
//! enforced since 2.4 but that every descendant inherits. Only code that means to hide changes it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Pid;
use session_protocol::Sender;
use tokio::sync::Notify;

use crate::cgroup::Cgroup;
use crate::sys;

const FIRST_MARK: u64 = 1 << 40;
const FIRST_LOOK: Duration = Duration::from_millis(250);
const GLANCE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Only a process that forks faster than we list can need more than a few.
const MAX_PASSES: usize = 200;
/// For the killed to go. One that waits for a disk may take any time.
const DYING_PATIENCE: Duration = Duration::from_secs(5);

pub struct Families {
    cgroup: Rc<Cgroup>,
    next_mark: Cell<u64>,
    /// The call of each running command, by its mark.
    running: RefCell<HashMap<u64, Sender>>,
    limit_hits: Cell<u64>,
    /// Families with a lower mark were there when the limit on processes was last reached.
    suspect_below: Cell<u64>,
    command_ended: Notify,
}

/// A running command's processes.
pub struct Family<'a> {
    pub mark: u64,
    families: &'a Families,
}

impl Families {
    pub fn new(cgroup: Rc<Cgroup>) -> Self {
        Self {
            cgroup,
            next_mark: Cell::new(FIRST_MARK),
            running: RefCell::default(),
            limit_hits: Cell::new(0),
            suspect_below: Cell::new(0),
            command_ended: Notify::new(),
        }
    }

    pub async fn begin(&self, call: &Sender) -> Family<'_> {
        if self.limit_was_reached() && self.kill_bombs().killed {
            // The dead hold their places until they are reaped.
            tokio::time::sleep(FIRST_LOOK).await;
        }
        let mark = self.next_mark.replace(self.next_mark.get() + 1);
        self.running.borrow_mut().insert(mark, call.clone());
        Family { mark, families: self }
    }

    /// Returns once no command is left whose call was cancelled.
    pub async fn settle(&self) {
        while self.running.borrow().values().any(Sender::is_over) {
            tokio::time::sleep(GLANCE).await;
        }
    }

    /// Kills all that does not descend from a command, and waits until its ports and locks are free.
    pub async fn end_the_apps(&self) {
        let the_apps = || {
            let commands = FIRST_MARK..self.next_mark.get();
            processes().filter(move |(_, mark)| !commands.contains(mark)).map(|(pid, _)| pid)
        };
        let gone = async {
            while kill_all(the_apps) > 0 {
                tokio::time::sleep(GLANCE).await;
            }
        };
        let _ = tokio::time::timeout(DYING_PATIENCE, gone).await;
    }

    /// A fork bomb in the background would keep even the engine from starting a relay, so nobody
    /// could ask for its end. This looks only while a finished command has processes left.
    pub async fn watch(&self) {
        loop {
            self.command_ended.notified().await;
            let mut pause = FIRST_LOOK;
            loop {
                tokio::time::sleep(pause).await;
                self.limit_was_reached();
                if !self.kill_bombs().any_left {
                    break;
                }
                let mut ended = std::pin::pin!(self.command_ended.notified());
                let busy = ended.as_mut().enable();
                pause = if busy { FIRST_LOOK } else { LONGEST_PAUSE.min(pause * 2) };
            }
        }
    }

    /// Since this was last asked.
    fn limit_was_reached(&self) -> bool {
        let hits = self.cgroup.pids_limit_hits();
        let reached = self.limit_hits.replace(hits) < hits;
        if reached {
            self.suspect_below.set(self.next_mark.get());
        }
        reached
    }

    /// Kills what a finished command left, if that saw the limit reached and holds half of it.
    fn kill_bombs(&self) -> Leftovers {
        let mut sizes = HashMap::<u64, u64>::new();
        for (pid, mark) in processes().filter(|(_, mark)| *mark >= FIRST_MARK) {
            if mark < self.next_mark.get() && !self.running.borrow().contains_key(&mark) {
                *sizes.entry(mark).or_default() += sys::threads(pid);
            }
        }
        let half = self.cgroup.pids_limit().map_or(u64::MAX, |limit| limit / 2);
        let mut leftovers = Leftovers { any_left: !sizes.is_empty(), killed: false };
        for (mark, size) in sizes {
            if mark < self.suspect_below.get() && size >= half {
                kill_marked(mark);
                leftovers.killed = true;
            }
        }
        leftovers
    }
}

struct Leftovers {
    any_left: bool,
    killed: bool,
}

impl Family<'_> {
    /// They are listed first, so that what one of them starts in order to clean up is spared.
    pub fn terminate(&self) {
        for pid in Vec::from_iter(members(self.mark)) {
            sys::kill(pid.as_raw_pid(), libc::SIGTERM);
        }
    }

    pub async fn gone(&self) {
        while members(self.mark).next().is_some() {
            tokio::time::sleep(GLANCE).await;
        }
    }

    pub fn kill(&self) {
        kill_marked(self.mark);
    }
}

impl Drop for Family<'_> {
    fn drop(&mut self) {
        let families = self.families;
        families.running.borrow_mut().remove(&self.mark);
        if families.limit_was_reached() || self.mark < families.suspect_below.get() {
            families.kill_bombs();
        }
        families.command_ended.notify_one();
    }
}

fn kill_marked(mark: u64) {
    kill_all(|| members(mark));
}

/// Returns how many there were. Nothing is reaped meanwhile, so a process that forks and exits
/// between two looks still shows up as new, and causes another pass.
fn kill_all<Found: Iterator<Item = Pid>>(look: impl Fn() -> Found) -> usize {
    let mut killed = HashSet::new();
    for _ in 0..MAX_PASSES {
        let before = killed.len();
        for pid in look() {
            sys::kill(pid.as_raw_pid(), libc::SIGKILL);
            killed.insert(pid);
        }
        if killed.len() == before {
            break;
        }
    }
    killed.len()
}

fn members(mark: u64) -> impl Iterator<Item = Pid> {
    processes().filter(move |(_, its)| *its == mark).map(|(pid, _)| pid)
}

/// The others of our user, each with its mark.
fn processes() -> impl Iterator<Item = (Pid, u64)> {
    sys::other_processes().filter_map(|pid| Some((pid, sys::mark_of(pid)?)))
}
