//! Ends an app that writes without end, with no help from the file system and no privilege.
//!
//! A thread of PID 1 looks at the disk's free space, which is cheap, and measures the app's files
//! only when enough of it has gone for the app to be at fault. `docs/disk.md` has the rules.

mod account;
mod effort;
mod fallocate;
mod gauge;
mod processes;
mod walk;
mod watch;

use std::io::Write;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{env, fs, io, panic, thread};

use anyhow::{Context, Result};
use session_protocol::{Failure, FailureKind};
use wire::disk::{Disk, EXIT_DISK, Excess, Quota, Usage, VARIABLE};
use wire::layout::EXIT_OUR_FAULT;

pub use self::gauge::Gauge;
use self::walk::Tally;
use self::watch::Watch;
use crate::{priority, sys};

/// Time for the killed to let go of their files, and for the replies to their calls to leave.
const AFTERMATH: Duration = Duration::from_millis(100);

/// What the rest of PID 1 learns from the watching thread.
#[derive(Default)]
pub struct DiskGuard {
    pub gauge: Arc<Gauge>,
    strikes: Mutex<Strikes>,
}

#[derive(Default)]
struct Strikes {
    count: u64,
    last: Option<Excess>,
    /// No call has failed for the last one yet.
    is_untold: bool,
    is_final: bool,
}

/// Finds out whether a command was killed for the disk's sake.
pub struct Witness<'a> {
    guard: &'a DiskGuard,
    strikes_before: u64,
}

impl DiskGuard {
    /// Watches the volumes of the container's [`Quota`]. Our own helpers have none.
    ///
    /// A one-off's files go with its container. So at its limit it loses only its processes, and
    /// its client can still fetch or delete files. It must get back under the limit to earn that
    /// again.
    pub fn start(is_one_off: bool) -> Result<Arc<Self>> {
        let guard = Arc::<Self>::default();
        let Some(quota) = env::var_os(VARIABLE) else { return Ok(guard) };
        let quota: Quota = serde_json::from_slice(quota.as_encoded_bytes()).context(VARIABLE)?;
        if quota.volumes.is_empty() {
            return Ok(guard);
        }
        let watch = Watch::new(quota, guard.gauge.clone())?;
        let (started, thread_id) = mpsc::channel();
        let shared = guard.clone();
        thread::Builder::new().spawn(move || {
            let _ = started.send(sys::block_every_signal().map(|()| rustix::thread::gettid()));
            // The app must not outlive its watcher.
            let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| shared.keep(watch, is_one_off)));
            sys::exit(EXIT_OUR_FAULT)
        })?;
        priority::protect(thread_id.recv()??)?;
        Ok(guard)
    }

    /// Whether the watching thread is about to end the container.
    pub fn is_ending(&self) -> bool {
        self.strikes().is_final
    }

    /// Fails once for a strike that hit only processes in the background.
    pub fn witness(&self) -> Result<Witness<'_>, Failure> {
        let mut strikes = self.strikes();
        if strikes.is_untold || strikes.is_final {
            return Err(strikes.tell("this command was not run, since "));
        }
        Ok(Witness { guard: self, strikes_before: strikes.count })
    }

    fn keep(&self, mut watch: Watch, is_one_off: bool) -> ! {
        loop {
            let excess = watch.until_excess();
            let is_final = !(is_one_off && excess.is_over_limit() && watch.has_kept_its_limit());
            let count = self.strikes().count + 1;
            *self.strikes() = Strikes { count, last: Some(excess), is_untold: true, is_final };
            // With TERM first, it would go on writing.
            sys::kill(-1, libc::SIGKILL);
            thread::sleep(AFTERMATH);
            if is_final {
                let words = self.strikes().tell("");
                crate::report(words);
                sys::exit(EXIT_DISK);
            }
        }
    }

    fn strikes(&self) -> MutexGuard<'_, Strikes> {
        self.strikes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Witness<'_> {
    pub fn check(&self) -> Result<(), Failure> {
        let mut strikes = self.guard.strikes();
        if strikes.count == self.strikes_before { Ok(()) } else { Err(strikes.tell("")) }
    }
}

impl Strikes {
    fn tell(&mut self, opening: &str) -> Failure {
        self.is_untold = false;
        let fate = if self.is_final { "was ended" } else { "had all its processes killed" };
        let cause = self.last.map(|excess| format!(": {excess}; {}", excess.remedy()));
        let message = format!("{opening}the sandbox {fate}{}", cause.unwrap_or_default());
        Failure::new(FailureKind::Other, message)
    }
}

/// Prints the [`Usage`] of these folders, and changes nothing in them.
pub fn print_usage(folders: &[&str]) -> Result<()> {
    let first = walk::handle(rustix::fs::CWD, folders[0]).with_context(|| folders[0].to_owned())?;
    let mut tally = Tally::default();
    for folder in folders {
        let device = fs::metadata(folder).with_context(|| (*folder).to_owned())?.dev();
        let scope = walk::Scope { devices: &[device], skips_read_only: false, layer: None };
        let _whole = tally.walk(folder, scope, &mut || ControlFlow::<()>::Continue(()));
    }
    let usage = Usage { used: tally.found, disk: Disk::holding(first)? };
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&usage)?)?)
}
