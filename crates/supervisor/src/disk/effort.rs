//! The most that the app can have taken of the disk, by counters that the kernel keeps.
//!
//! The disk's free space falls for everybody's sake. This tells a writer from its neighbours where
//! its files cannot be measured. The files stay open, as the app can lower our limit on descriptors.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wire::disk::Amount;

use super::processes::Counters;
use crate::cgroup::{number, number_in, open, read};
use crate::cpu_time::TICK;
use crate::sys;

/// What the kernel can take for the app in a second of its time.
const PACE: Amount = Amount { bytes: 4 << 30, files: 200_000 };
/// Cgroup v1 counts the pieces of memory that the app is given, each at most a huge page.
const LARGEST_CHARGE: u64 = 2 << 20;

pub struct Effort {
    memory: Option<File>,
    io: Option<File>,
    cpu: Option<File>,
    /// Under cgroup v1, what the kernel writes back by itself is counted for nobody.
    is_exact: bool,
    last_level: u64,
    last_time: Duration,
    last_charges: u64,
    by_cgroup: u64,
    /// The kernel counts these bytes as no writes.
    allocated: u64,
    bytes_by_time: ByTime,
    files_by_time: ByTime,
    by_scans: u64,
    /// The processes' counters and `bytes_by_time`, at the last scan.
    last_scan: (u64, Duration, u64),
}

/// What the disk has lost at moments when the kernel worked long enough for the app to take it.
#[derive(Default)]
struct ByTime {
    total: u64,
    last_free: u64,
    /// Time that was counted a moment before its work showed.
    spare: Duration,
}

impl Effort {
    pub fn new() -> Self {
        let mut effort = Self {
            memory: open("memory.stat", "memory/memory.stat"),
            io: open("io.stat", "blkio/blkio.throttle.io_service_bytes"),
            cpu: open("cpu.stat", "cpuacct/cpuacct.stat"),
            is_exact: Path::new("/sys/fs/cgroup/io.stat").exists(),
            last_level: 0,
            last_time: Duration::ZERO,
            last_charges: 0,
            by_cgroup: 0,
            allocated: 0,
            bytes_by_time: ByTime::default(),
            files_by_time: ByTime::default(),
            by_scans: 0,
            last_scan: (0, Duration::ZERO, 0),
        };
        (effort.last_level, _) = effort.level_and_charges();
        effort
    }

    /// Up to this moment. Only the watching thread may ask, since its own time is left out.
    pub fn so_far(&mut self, free: Amount) -> Amount {
        // gVisor keeps none of these counters, so the app can have taken all that was lost.
        if wire::gvisor::is_the_kernel() {
            let bytes = self.bytes_by_time.add_all(free.bytes);
            return Amount { bytes, files: self.files_by_time.add_all(free.files) };
        }
        let (level, charges) = self.level_and_charges();
        self.by_cgroup += level.saturating_sub(self.last_level);
        self.last_level = level;

        let worked = self.time_in_kernel().saturating_sub(self.last_time);
        self.last_time += worked;
        let cached = charges.map_or(u64::MAX, |charges| self.most_newly_cached(charges));
        self.bytes_by_time.add(free.bytes, worked, PACE.bytes, cached);
        self.files_by_time.add(free.files, worked, PACE.files, u64::MAX);
        Amount { bytes: self.by_cgroup + self.allocated, files: self.files_by_time.total }
    }

    /// A second count of the bytes, as of the last scan.
    pub fn by_scans(&self) -> u64 {
        self.by_scans + self.allocated
    }

    pub fn note_allocation(&mut self, bytes: u64) {
        self.allocated += bytes;
    }

    pub fn note_scan(&mut self, Counters { written, closed_time }: Counters) {
        let (written_then, closed_time_then, by_time_then) = self.last_scan;
        let written = written_then.max(written + sys::bytes_written_by_children());
        let by_time = self.bytes_by_time.total;
        // The others' writes are counted, so their time is no sign of any.
        let worked = closed_time.map_or(Duration::MAX, |now| now.saturating_sub(closed_time_then));
        let most = if self.is_exact { 0 } else { in_time(worked, PACE.bytes) };
        let guessed = most.min(by_time - by_time_then);
        self.by_scans += guessed.max(written - written_then);
        self.last_scan = (written, closed_time.unwrap_or(closed_time_then), by_time);
    }

    /// A write that nothing else counts goes through the page cache, and so takes new memory.
    fn most_newly_cached(&mut self, charges: u64) -> u64 {
        let new = charges.saturating_sub(std::mem::replace(&mut self.last_charges, charges));
        new.saturating_mul(LARGEST_CHARGE)
    }

    fn time_in_kernel(&self) -> Duration {
        let cpu = self.cpu.as_ref();
        let all = number(cpu, "system_usec ")
            .map(Duration::from_micros)
            .or_else(|| Some(TICK * u32::try_from(number(cpu, "system ")?).ok()?));
        let own = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        all.unwrap_or_default().saturating_sub(own)
    }

    /// The bytes that were written out or wait to be, and the charges of memory if they are counted.
    fn level_and_charges(&self) -> (u64, Option<u64>) {
        let in_memory = |text: &str| {
            let dirty = ["file_dirty ", "dirty "].iter().find_map(|name| number_in(text, name));
            Some((dirty.unwrap_or(0), number_in(text, "pgpgin ")))
        };
        let (dirty, charges) = read(self.memory.as_ref(), in_memory).unwrap_or_default();
        (dirty + read(self.io.as_ref(), |text| Some(written_out(text))).unwrap_or(0), charges)
    }
}

impl ByTime {
    /// Returns the total.
    fn add_all(&mut self, free: u64) -> u64 {
        self.total += std::mem::replace(&mut self.last_free, free).saturating_sub(free);
        self.total
    }

    fn add(&mut self, free: u64, worked: Duration, per_second: u64, most: u64) {
        let (lost, time) = (self.last_free.saturating_sub(free), self.spare + worked);
        let taken = lost.min(in_time(time, per_second)).min(most);
        let left = time.saturating_sub(Duration::from_secs_f64(taken as f64 / per_second as f64));
        self.spare = if lost == 0 { Duration::ZERO } else { left.min(TICK) };
        self.total += taken;
        self.last_free = free;
    }
}

fn in_time(time: Duration, per_second: u64) -> u64 {
    (time.as_secs_f64() * per_second as f64) as u64
}

/// A line for each device: `8:0 rbytes=1 wbytes=2 ...`, or under cgroup v1 `8:0 Write 2`.
fn written_out(text: &str) -> u64 {
    let bytes = |line: &str| {
        let (_, rest) = line.split_once(" wbytes=").or(line.split_once(" Write "))?;
        rest.split(' ').next()?.parse::<u64>().ok()
    };
    text.lines().filter_map(bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_counts_only_for_what_the_disk_lost_meanwhile() {
        let mut by_time = ByTime::default();
        let second = Duration::from_secs(1);
        let steps = [(9000, second), (8700, second), (8700, second), (0, Duration::ZERO)];
        steps.into_iter().for_each(|(free, worked)| by_time.add(free, worked, 1000, u64::MAX));
        assert_eq!(by_time.total, 300);
    }

    #[test]
    fn time_counts_only_as_far_as_the_app_took_memory() {
        let mut by_time = ByTime::default();
        for (free, cached) in [(9000, 0), (8700, 0), (8400, 20)] {
            by_time.add(free, Duration::from_secs(1), 1000, cached);
        }
        assert_eq!(by_time.total, 20);
    }

    #[test]
    fn writes_are_read_in_the_words_of_both_versions_of_cgroups() {
        let v2 =
            "8:16 rbytes=1459200 wbytes=300 rios=192 wios=353\n8:0 rbytes=9 wbytes=21 rios=1\n";
        let v1 = "8:0 Read 7\n8:0 Write 321\n8:0 Sync 5\n8:0 Total 328\nTotal 328\n";
        assert_eq!([v2, v1].map(written_out), [321, 321]);
    }
}
