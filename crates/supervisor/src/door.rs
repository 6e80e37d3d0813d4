//! PID 1 of the containers in which `manage` starts programs. It only keeps them there.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use wire::pod::{Doorway, Entrance, LIFELINE};

use crate::relay::{self, Errand};
use crate::sys;

/// For the relays to pass on what a supervisor said last.
const FAREWELL: Duration = Duration::from_millis(200);
const LOOK: Duration = Duration::from_millis(50);

static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// The door outlives every supervisor of its pod, so that no session is cut short. `until` is for one
/// that never starts.
pub fn keep(doorway: &Doorway, until: u64) -> Result<()> {
    note_a_stop()?;
    let _lifeline = File::options().read(true).write(true).open(LIFELINE).context(LIFELINE)?;
    thread::scope(|scope| {
        for entrance in doorway.values() {
            scope.spawn(move || outlive(entrance, until));
        }
    });
    thread::sleep(FAREWELL);
    Ok(())
}

/// Returns once no other process has been in the container for so long.
pub fn idle(patience: Duration) -> Result<()> {
    note_a_stop()?;
    let mut last_busy = Instant::now();
    while last_busy.elapsed() < patience && !IS_STOPPED.load(Ordering::Relaxed) {
        thread::sleep(LOOK);
        if sys::other_processes().next().is_some() {
            last_busy = Instant::now();
        }
    }
    Ok(())
}

fn outlive(entrance: &Entrance, until: u64) {
    loop {
        let is_last_try = IS_STOPPED.load(Ordering::Relaxed) || wire::deadline::has_passed(until);
        match relay::knock(entrance, Errand::Watch) {
            Ok(None) if !is_last_try => thread::sleep(LOOK),
            Ok(Some(mut supervisor)) => return drop(io::copy(&mut supervisor, &mut io::sink())),
            Ok(None) | Err(_) => return,
        }
    }
}

/// PID 1 would ignore TERM otherwise.
fn note_a_stop() -> io::Result<()> {
    let mut signals = File::from(sys::capture_signals()?);
    thread::Builder::new().spawn(move || {
        let mut record = [0; sys::Received::SIZE];
        while signals.read_exact(&mut record).is_ok() {
            if sys::Received::parse(&record).number == libc::SIGTERM {
                IS_STOPPED.store(true, Ordering::Relaxed);
            }
        }
    })?;
    Ok(())
}
