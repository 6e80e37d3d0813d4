//! The watching thread's loop: look at the disk, and measure when the accounts ask for it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{CWD, fstat};
use rustix::time::{ClockId, clock_gettime};
use wire::disk::{Amount, Disk, Excess, LAYER, Quota};

use super::account::{Account, Breach, Reading};
use super::effort::Effort;
use super::fallocate::{BYTES_PER_SECOND, FallocateGate};
use super::gauge::Gauge;
use super::processes::Scan;
use super::walk::{Layer, Scope, Tally, handle};
use crate::gvisor;

const FILES_PER_SECOND: f64 = 5e5;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A measurement is followed by a rest of this many times its length, unless it is needed.
const REST: u32 = 20;
/// A measurement that has reached this many breaks is slow, and the app is judged meanwhile.
const SLOW: u32 = 8;

pub struct Watch {
    quota: Quota,
    devices: Vec<u64>,
    layer: Option<Layer>,
    books: WatchState,
    gauge: Arc<Gauge>,
}

/// All that a look needs. It takes neither memory nor a descriptor.
struct WatchState {
    volume: OwnedFd,
    /// The throwaway layer, if the engine keeps it on another disk than the volumes.
    apart: Option<OwnedFd>,
    gate: FallocateGate,
    effort: Effort,
    /// The last look's findings, and when the effort was read.
    seen: (Disk, Amount, Instant),
    bytes: Account,
    files: Account,
}

impl Watch {
    pub fn new(quota: Quota, gauge: Arc<Gauge>) -> Result<Self> {
        // One may lie in a folder of another that the app has closed.
        let volumes = Vec::from_iter(quota.volumes.iter().flat_map(|path| handle(CWD, path)));
        volumes.iter().try_for_each(gvisor::require_on_disk)?;
        let devices = volumes.iter().map(|volume| Ok(fstat(volume)?.st_dev));
        let devices = devices.collect::<Result<_>>()?;
        let volume = volumes.into_iter().next().context("no volume can be opened")?;
        let (mut layer, mut apart) = (None, None);
        if quota.volumes.iter().any(|path| path == LAYER) {
            let root = handle(CWD, LAYER)?;
            // This is the clock that stamps files.
            let began = clock_gettime(ClockId::RealtimeCoarse).tv_sec;
            layer = Some(Layer { device: fstat(&root)?.st_dev, began });
            apart = (Disk::holding(&root)?.size != Disk::holding(&volume)?.size).then_some(root);
        }
        let books = WatchState {
            seen: (disk(&volume, apart.as_ref())?, Amount::default(), Instant::now()),
            volume,
            apart,
            gate: FallocateGate::install().context("cannot filter fallocate")?,
            effort: Effort::new(),
            bytes: Account::new(0, Reading::default()),
            files: Account::new(0, Reading::default()),
        };
        Ok(Self { quota, devices, layer, books, gauge })
    }

    /// Opens new accounts, and returns when the app must be ended.
    pub fn until_excess(&mut self) -> Excess {
        let Break(excess) = self.run();
        excess
    }

    /// Whether the app was last found within its limit, and not just within its grace.
    pub fn has_kept_its_limit(&self) -> bool {
        self.books.bytes.has_plain_limit() && self.books.files.has_plain_limit()
    }

    fn run(&mut self) -> ControlFlow<Excess, std::convert::Infallible> {
        let (limit, [bytes, files]) = (self.quota.limit(), self.books.readings(true));
        self.books.bytes = Account::new(signed(limit.bytes), bytes);
        self.books.files = Account::new(signed(limit.files), files);
        let found = self.measure()?.found;
        self.books.bytes.begin(signed(found.bytes));
        self.books.files.begin(signed(found.files));

        let mut rested = Instant::now();
        loop {
            self.books.look(self.books.pause());
            let accounts = [&self.books.bytes, &self.books.files];
            let is_due = accounts.iter().any(|account| {
                account.needs_measuring() || account.wants_measuring() && Instant::now() >= rested
            });
            if is_due || self.gauge.wants_measuring() {
                let began = Instant::now();
                let Tally { found, has_gaps, lacks_sizes, .. } = self.measure()?;
                rested = Instant::now() + began.elapsed() * REST;
                self.books.bytes.measure(signed(found.bytes), has_gaps || lacks_sizes);
                self.books.files.measure(signed(found.files), has_gaps);
                self.books.judge(Account::breach)?;
            }
            // The effort for files is only a guess from time, too weak to overrule a measurement.
            if self.books.bytes.is_draining() {
                return Break(Excess::BytesUnderFloor);
            }
        }
    }

    fn measure(&mut self) -> ControlFlow<Excess, Tally> {
        let (Self { quota, devices, layer, books, gauge }, began) = (self, Instant::now());
        books.bytes.start_measuring();
        books.files.start_measuring();
        let (mut tally, mut breaks) = (Tally::default(), 0);
        let mut last_look = Instant::now();
        let mut pause = || {
            if last_look.elapsed() < SHORTEST_PAUSE {
                return Continue(());
            }
            books.look(Duration::ZERO);
            (last_look, breaks) = (Instant::now(), breaks + 1);
            if breaks < SLOW { Continue(()) } else { books.judge(Account::guessed_breach) }
        };
        // These first, so that a file that is deleted meanwhile is not counted twice.
        let counters = Scan {
            tally: &mut tally,
            devices,
            volumes: &quota.volumes,
            sockets: Default::default(),
        }
        .run(&mut pause)?;
        for volume in &quota.volumes {
            let layer = layer.filter(|_| volume == LAYER);
            tally.walk(volume, Scope { devices, skips_read_only: true, layer }, &mut pause)?;
        }
        books.effort.note_scan(counters);
        books.look(Duration::ZERO);
        gauge.set(tally.found.bytes, quota.bytes, began.elapsed());
        Continue(tally)
    }
}

impl WatchState {
    /// About as long as the fastest writer would need for anything to be decided.
    fn pause(&self) -> Duration {
        let seconds = (self.bytes.headroom() as f64 / BYTES_PER_SECOND)
            .min(self.files.headroom() as f64 / FILES_PER_SECOND)
            .min(LONGEST_PAUSE.as_secs_f64());
        Duration::from_secs_f64(seconds).max(SHORTEST_PAUSE)
    }

    fn look(&mut self, after: Duration) {
        let is_asked = self.gate.wait(after);
        let [bytes, files] = self.readings(false);
        self.bytes.read(bytes);
        self.files.read(files);
        if is_asked {
            let granted = self.gate.answer(|wanted| match self.bytes.refuses(wanted)? {
                Breach::Limit => Some(libc::EDQUOT),
                Breach::Floor => Some(libc::ENOSPC),
            });
            self.effort.note_allocation(granted);
        }
    }

    /// The effort costs ten times as much to read as the disk, and matters only if that changes.
    fn readings(&mut self, afresh: bool) -> [Reading; 2] {
        let (before, _, read_at) = self.seen;
        let disk = disk(&self.volume, self.apart.as_ref()).unwrap_or(before);
        if afresh || disk != before || read_at.elapsed() >= LONGEST_PAUSE {
            self.seen = (disk, self.effort.so_far(disk.free), Instant::now());
        }
        let (floor, effort) = (disk.floor(), self.seen.1);
        let reading = |free, floor, effort, late_effort| Reading {
            free: signed(free),
            floor: signed(floor),
            effort: signed(effort),
            late_effort: signed(late_effort),
        };
        // A disk with no bound on inodes does not count them, so its bytes must ask for a walk.
        let free_files = if disk.size.files == 0 { disk.free.bytes / 256 } else { disk.free.files };
        [
            reading(disk.free.bytes, floor.bytes, effort.bytes, self.effort.by_scans()),
            reading(free_files, floor.files, effort.files, 0),
        ]
    }

    fn judge(&self, rule: fn(&Account) -> Option<Breach>) -> ControlFlow<Excess> {
        match (rule(&self.bytes), rule(&self.files)) {
            (Some(Breach::Limit), _) => Break(Excess::BytesOverLimit),
            (_, Some(Breach::Limit)) => Break(Excess::FilesOverLimit),
            (Some(Breach::Floor), _) => Break(Excess::BytesUnderFloor),
            (_, Some(Breach::Floor)) => Break(Excess::FilesUnderFloor),
            (None, None) => Continue(()),
        }
    }
}

/// Two disks count as one, so that growth on either is noticed.
fn disk(volume: &OwnedFd, apart: Option<&OwnedFd>) -> std::io::Result<Disk> {
    let mut disk = Disk::holding(volume)?;
    if let Some(other) = apart.map(Disk::holding).transpose()? {
        disk.free.bytes = disk.free.bytes.saturating_add(other.free.bytes);
        disk.free.files = disk.free.files.saturating_add(other.free.files);
    }
    Ok(disk)
}

/// Small enough that sums of a few cannot overflow.
fn signed(amount: u64) -> i64 {
    amount.min(1 << 60).cast_signed()
}
