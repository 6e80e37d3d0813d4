//! The time that a process has worked. No process can keep this from us.

use std::fs;
use std::path::Path;
use std::time::Duration;

/// The step in which the kernel may count its time.
pub const TICK: Duration = Duration::from_millis(10);

/// With that of the children that it has reaped.
pub struct CpuTime {
    pub user: Duration,
    pub kernel: Duration,
}

impl CpuTime {
    /// `process` is its folder in `/proc`.
    pub fn of(process: &Path) -> Option<Self> {
        let stat = fs::read(process.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The process's name comes before, and may hold anything.
        let (_, fields) = stat.rsplit_once(") ")?;
        let time = |index| Some(TICK * fields.split(' ').nth(index)?.parse::<u32>().ok()?);
        Some(Self { user: time(11)? + time(13)?, kernel: time(12)? + time(14)? })
    }
}
