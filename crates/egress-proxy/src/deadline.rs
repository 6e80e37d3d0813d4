//! The instance's deadline, which only `egress` writes.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::net::unix::pipe::Receiver;

use crate::unix_time;

/// Nearer than this, some container may be reading the old value already.
const EXTEND_MARGIN_SECONDS: u64 = 2;
/// The end of the year 9999, which every reader can still print and wait for.
const LATEST: u64 = 253_402_300_799;

pub struct Deadline(File);

/// On the wall clock, so that time the host spends suspended counts.
pub struct Alarm(Receiver);

impl Deadline {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    pub fn open_to_extend(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    /// Unix seconds. Unreadable means expired.
    pub fn get(&self) -> u64 {
        wire::deadline::read(&self.0).unwrap_or(0)
    }

    pub fn has_passed(&self) -> bool {
        unix_time().as_secs() >= self.get()
    }

    pub async fn passed(&self, alarm: &Alarm) {
        while !self.has_passed() && alarm.wait_until(self.get()).await {}
    }

    /// Either every container will read the new value, or every one the old.
    pub fn extend(&self, seconds: u64) -> Result<()> {
        let old = self.get();
        let too_late = "the deadline is too near to be moved";
        ensure!(unix_time().as_secs() + EXTEND_MARGIN_SECONDS < old, too_late);
        let new = old.saturating_add(seconds);
        ensure!(new <= LATEST, "that deadline is too far away");
        wire::deadline::write(&self.0, new).context("cannot write the deadline")?;
        // This process may have been paused between the check and the write.
        if unix_time().as_secs() >= old {
            wire::deadline::write(&self.0, old).context("cannot write the deadline")?;
            bail!(too_late);
        }
        Ok(())
    }
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        // It reads like a pipe, and that is the way into tokio that needs no `unsafe`.
        Receiver::from_owned_fd_unchecked(timerfd_create(TimerfdClockId::Realtime, flags)?)
            .map(Self)
    }

    /// Returns false at once if it cannot wait, which callers treat as expiry.
    pub async fn wait_until(&self, unix_seconds: u64) -> bool {
        // Zero would disarm the timer.
        let it_value = Timespec { tv_sec: unix_seconds.clamp(1, LATEST) as i64, tv_nsec: 0 };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        if timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &once).is_err() {
            return false;
        }
        while self.0.readable().await.is_ok() {
            match self.0.try_read(&mut [0; 8]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome.is_ok(),
            }
        }
        false
    }
}
