//! The instance's deadline, which only `egress` writes.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
use tokio::net::unix::pipe::Receiver;
use wire::deadline::LATEST;

use crate::unix_time;

/// Nearer than this, some container may be reading the old value already.
const EXTEND_MARGIN_SECONDS: u64 = 2;

pub struct DeadlineFile(File);

/// On the wall clock, so that time the host spends suspended counts.
pub struct Alarm(Receiver);

impl DeadlineFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    pub fn open_to_extend(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    /// Unix seconds. Unreadable means expired.
    pub fn get(&self) -> u64 {
        wire::deadline::read_or_expired(&self.0)
    }

    pub fn has_passed(&self) -> bool {
        wire::deadline::has_passed(self.get())
    }

    pub async fn passed(&self, alarm: &Alarm) {
        while !self.has_passed() && alarm.wait_until(self.get()).await {}
    }

    /// Only while no other container follows the file, as one would miss an earlier deadline.
    pub fn replace(&self, deadline: u64, alarm: &Alarm) -> Result<()> {
        ensure!(deadline <= LATEST, "that deadline is too far away");
        wire::deadline::write(&self.0, deadline).context("cannot write the deadline")?;
        wire::deadline::arm(&alarm.0, deadline).context("cannot wait for the deadline")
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
        if wire::deadline::arm(&self.0, unix_seconds).is_err() {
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
