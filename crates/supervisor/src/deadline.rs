//! Ends the container on time, whatever the app does.
//!
//! The app has our user, so it can lower our resource limits, use up the container's processes and
//! stop our children. The keeper is therefore a thread of PID 1 that exists before the app does,
//! waits in a plain `read`, and needs no new descriptor, memory, process or lock.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{io, thread};

use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
use session_protocol::{End, Failure, FailureKind};
use wire::layout::{EXIT_EXPIRED, GRACE_SECONDS};

use crate::{priority, shutdown, sys};

pub struct Deadline {
    until: AtomicU64,
    file: OnceLock<File>,
    timer: OwnedFd,
    stop_signal: AtomicI32,
    expired: AtomicBool,
}

impl Deadline {
    pub fn keep(until: u64) -> io::Result<Arc<Self>> {
        let deadline = Arc::new(Self {
            until: AtomicU64::new(until),
            file: OnceLock::new(),
            // The wall clock also counts the time that the host is suspended.
            timer: timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC)?,
            stop_signal: AtomicI32::new(libc::SIGTERM),
            expired: AtomicBool::new(false),
        });
        deadline.arm()?;
        let keeper = deadline.clone();
        let (started, thread_id) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let _ = started.send(sys::block_every_signal().map(|()| rustix::thread::gettid()));
            keeper.wait_and_expire()
        })?;
        sys::block_every_signal()?;
        priority::protect(thread_id.recv().map_err(io::Error::other)??)?;
        Ok(deadline)
    }

    /// From now on the file decides. It is read again each time the timer fires.
    pub fn obey(&self, file: File) -> io::Result<()> {
        self.file.get_or_init(|| file);
        self.arm()
    }

    /// Returns the new deadline, which the keeper finds when its timer fires for the old one.
    pub fn extend(&self, seconds: u64) -> Result<u64, Failure> {
        if self.file.get().is_some() {
            return Err(Failure::new(FailureKind::Invalid, "the proxy keeps this deadline"));
        }
        if self.has_passed() {
            return Err(shutdown::failure(End::Expired));
        }
        let until = self.current().saturating_add(seconds).min(wire::deadline::LATEST);
        self.until.store(until, Ordering::SeqCst);
        Ok(until)
    }

    pub fn stop_signal(&self) -> i32 {
        self.stop_signal.load(Ordering::SeqCst)
    }

    pub fn set_stop_signal(&self, signal: i32) {
        self.stop_signal.store(signal, Ordering::SeqCst);
    }

    /// In Unix seconds. An unreadable file means expired.
    pub fn current(&self) -> u64 {
        self.file.get().map_or(self.until.load(Ordering::SeqCst), wire::deadline::read_or_expired)
    }

    pub fn has_passed(&self) -> bool {
        self.is_expiring() || wire::deadline::has_passed(self.current())
    }

    /// Whether the grace period has begun.
    pub fn is_expiring(&self) -> bool {
        self.expired.load(Ordering::SeqCst)
    }

    fn arm(&self) -> io::Result<()> {
        wire::deadline::arm(&self.timer, self.current())
    }

    fn wait_and_expire(&self) -> ! {
        let fired = || rustix::io::retry_on_intr(|| rustix::io::read(&self.timer, &mut [0; 8]));
        while fired().is_ok() && !self.has_passed() && self.arm().is_ok() {}

        self.expired.store(true, Ordering::SeqCst);
        sys::kill(-1, self.stop_signal());
        sys::kill(-1, libc::SIGCONT);
        // The main thread ends the container sooner if no process is left.
        sys::kill(1, libc::SIGCHLD);
        thread::sleep(Duration::from_secs(GRACE_SECONDS));
        // The exit alone would do this too, but only once our other threads have had their turn.
        sys::kill(-1, libc::SIGKILL);
        sys::exit(EXIT_EXPIRED)
    }
}
