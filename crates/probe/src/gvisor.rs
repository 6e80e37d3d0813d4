//! Evidence under gVisor, whose `/proc` lacks much of Linux's.

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use crate::cgroup::CgroupLimits;

/// What gVisor allows unless the supervisor's filter refuses it. Each is tried.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Guards {
    pub refuses_to_stop_init: bool,
    pub refuses_namespaces: bool,
}

/// Call it last, since it may leave the probe in a new user namespace.
#[allow(deprecated, reason = "`unshare` is unsound only for the table of descriptors")]
pub(crate) fn try_guards() -> Guards {
    let stopped = kill_process(Pid::INIT, Signal::STOP);
    if stopped.is_ok() {
        let _ = kill_process(Pid::INIT, Signal::CONT);
    }
    Guards {
        refuses_to_stop_init: stopped == Err(Errno::PERM),
        refuses_namespaces: rustix::thread::unshare(UnshareFlags::NEWUSER) == Err(Errno::PERM),
    }
}

/// gVisor runs one container, so its limit on a user's processes is the container's.
pub(crate) fn limits() -> CgroupLimits {
    let pids = getrlimit(Resource::Nproc).maximum;
    CgroupLimits { memory: wire::gvisor::memory(), pids, ..CgroupLimits::default() }
}
