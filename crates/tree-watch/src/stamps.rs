//! Changes that are found by asking for a file's times.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::{ClockId, clock_getres, clock_gettime};

const SECOND: i128 = 1_000_000_000;

/// A reading of the clock that stamps files, which moves in ticks of some milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    file_clock: i128,
    /// It changes only when the clock is set, or the machine sleeps.
    offset: i128,
}

/// What a scan has read beside the watched folders. Links are followed.
#[derive(Default)]
pub(crate) struct Sources(HashMap<PathBuf, Option<Stamp>>);

/// The device, the inode and, but for a folder, its change time.
#[derive(PartialEq)]
struct Stamp(u64, u64, Option<i128>);

impl Moment {
    pub(crate) fn now() -> Self {
        let file_clock = read(ClockId::RealtimeCoarse);
        Self { file_clock, offset: file_clock - read(ClockId::MonotonicCoarse) }
    }

    /// Returns once all that has been written so far is older than [`now`](Self::now).
    pub(crate) fn await_next() {
        let (written, tick) = (read(ClockId::Realtime), clock_getres(ClockId::RealtimeCoarse));
        // The bound is for a clock that is set back meanwhile.
        for _ in (0..16).take_while(|_| read(ClockId::RealtimeCoarse) <= written) {
            std::thread::sleep(Duration::from_nanos(tick.tv_nsec.unsigned_abs()) / 4);
        }
    }

    /// A time in the future is from before the clock was set back.
    pub(crate) fn precedes_change_of(self, file: &Metadata) -> bool {
        // Some file systems keep whole seconds only.
        let slack = if file.ctime_nsec() == 0 { SECOND } else { 0 };
        (self.file_clock - slack..read(ClockId::Realtime) + SECOND).contains(&changed_at(file))
    }

    pub(crate) fn has_clock_gone_back(self) -> bool {
        // A tick may fall between the two readings of an offset.
        Self::now().offset < self.offset - SECOND / 50
    }
}

impl Sources {
    /// `false` if it is so new that another write could leave its stamp as it is.
    pub(crate) fn add(&mut self, path: &Path, scan_began: Moment) -> bool {
        let found = fs::metadata(path).ok();
        self.0.entry(path.to_owned()).or_insert(found.as_ref().map(Stamp::of));
        !found.is_some_and(|it| it.is_file() && scan_began.precedes_change_of(&it))
    }

    pub(crate) fn any_changed(&self) -> bool {
        self.0.iter().any(|(path, stamp)| fs::metadata(path).ok().as_ref().map(Stamp::of) != *stamp)
    }
}

pub(crate) fn has_changed(path: &Path, earlier: &Metadata) -> bool {
    !fs::symlink_metadata(path).is_ok_and(|now| Stamp::of(&now) == Stamp::of(earlier))
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self(found.dev(), found.ino(), found.is_file().then(|| changed_at(found)))
    }
}

fn changed_at(file: &Metadata) -> i128 {
    i128::from(file.ctime()) * SECOND + i128::from(file.ctime_nsec())
}

fn read(clock: ClockId) -> i128 {
    let time = clock_gettime(clock);
    i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec)
}
