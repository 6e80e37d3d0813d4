//! The deadline file: Unix seconds as twenty digits and a line break.
//!
//! The width is fixed so that `egress` can replace the value in place with one write, and so that a
//! reader needs neither a new descriptor nor memory when its timer fires.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::UNIX_EPOCH;

use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};

const DIGITS: usize = 20;
/// The end of the year 9999, which every reader can still print and wait for.
pub const LATEST: u64 = 253_402_300_799;

/// `None` means unreadable.
pub fn read(file: &File) -> Option<u64> {
    let mut line = [0; DIGITS + 1];
    file.read_exact_at(&mut line, 0).ok()?;
    str::from_utf8(line.strip_suffix(b"\n")?).ok()?.parse().ok()
}

pub fn read_or_expired(file: &File) -> u64 {
    read(file).unwrap_or(0)
}

pub fn write(file: &File, unix_seconds: u64) -> io::Result<()> {
    file.write_all_at(format!("{unix_seconds:0DIGITS$}\n").as_bytes(), 0)
}

/// By a clock that makes no sense, it has.
pub fn has_passed(unix_seconds: u64) -> bool {
    !UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs() < unix_seconds)
}

/// Sets a timerfd on the wall clock to fire once.
pub fn arm(timer: impl AsFd, unix_seconds: u64) -> io::Result<()> {
    // Zero would disarm it.
    let it_value = Timespec { tv_sec: unix_seconds.clamp(1, LATEST) as i64, tv_nsec: 0 };
    let once = Itimerspec { it_interval: Timespec::default(), it_value };
    timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &once)?;
    Ok(())
}
