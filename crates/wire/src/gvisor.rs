//! gVisor answers a container's system calls itself, and keeps fewer of Linux's promises.

use std::fs;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// Holds [`Bounds`] as JSON, in a container that was made for gVisor. Only the supervisor inherits it.
pub const VARIABLE: &str = "PADDOCK_GVISOR";
/// Every version of it gives this as its time of build.
const BUILT: &str = "#1 SMP Sun Jan 10 15:06:54 PST 2016";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    /// The cgroup counts gVisor's own threads, so the supervisor sets this limit inside.
    pub processes: u64,
    /// Bytes. gVisor can be told to ignore the cgroup, and then shows more.
    pub memory: u64,
}

/// Whether it is the kernel of this process.
pub fn is_the_kernel() -> bool {
    static IS: LazyLock<bool> =
        LazyLock::new(|| fs::read_to_string("/proc/version").is_ok_and(|it| it.contains(BUILT)));
    *IS
}

/// The limit of the cgroup that gVisor started in, which it gives as the machine's memory.
pub fn memory() -> Option<u64> {
    meminfo("MemTotal:")
}

pub fn free_memory() -> Option<u64> {
    meminfo("MemFree:")
}

fn meminfo(name: &str) -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let amount = text.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
    amount?.trim().parse::<u64>().ok()?.checked_mul(1024)
}
