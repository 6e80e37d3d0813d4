//! A scan tells the watch of all that it reads, and the watch then knows whether that still holds.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::events::{Events, Notice, share_of_watches};
use crate::mounts::Mounts;
use crate::open_files::OpenFiles;
use crate::stamps::{Moment, Sources, has_changed};

/// Only a file's own watch hears of a new hard link to it. Watches are scarce, so the files with one
/// name get theirs only while fewer than this are in use.
const SPARE_WATCHES: usize = 1000;
/// After a failure, this many scans go unwatched, so that trying does not keep the user at a limit.
const REST: u32 = 100;
/// Twice the kernel's usual queue. A flood could otherwise keep the reader for ever.
const MAX_EVENTS: usize = 1 << 15;
const MAX_NAMED: usize = 256;

/// The default one is off: it costs nothing, and is never quiet.
#[derive(Default)]
pub struct Watch {
    max_watches: usize,
    resting: u32,
    active: Option<Active>,
}

struct Active {
    root: PathBuf,
    /// The root without links, as the kernel names it.
    real: PathBuf,
    events: Events,
    mounts: Mounts,
    open_files: OpenFiles,
    sources: Sources,
    began: Moment,
    is_complete: bool,
    /// Something has changed that is not in `changed`, or may have.
    needs_scan: bool,
    /// No folder is among them.
    changed: HashSet<PathBuf>,
    /// Nothing is known of who opened the files of the folder that is being read.
    is_new_folder: bool,
}

impl Watch {
    pub fn on() -> Self {
        Self::with_at_most(if wire::gvisor::is_the_kernel() { 0 } else { share_of_watches() })
    }

    pub fn with_at_most(max_watches: usize) -> Self {
        Self { max_watches, ..Self::default() }
    }

    /// Whether a scan would find what the last one did.
    pub fn is_quiet(&mut self) -> bool {
        self.attempt(Active::check) == Some(true)
    }

    /// The same, but `false` if it would take a look at the processes, or at more than `most` events
    /// or open files.
    pub fn is_quiet_at_a_glance(&mut self, most: usize) -> bool {
        self.attempt(|it| it.glance(most)) == Some(true)
    }

    /// The files that have changed, come or gone, unless more has happened. The caller must look at
    /// each, and scan if one matters: they do not count from now on.
    pub fn take_changed_files(&mut self) -> Option<HashSet<PathBuf>> {
        self.attempt(Active::take_changed_files)?
    }

    pub fn begin_scan(&mut self, root: &Path) {
        self.resting = self.resting.saturating_sub(1);
        self.active
            .take_if(|it| it.root != root || root.canonicalize().ok().as_ref() != Some(&it.real));
        if self.active.is_none() && self.max_watches > 0 && self.resting == 0 {
            self.active = Active::new(root, self.max_watches).ok();
            self.resting = if self.active.is_none() { REST } else { 0 };
        }
        self.attempt(Active::begin_scan);
    }

    /// To be called before the folder is read, so that no change falls between the two.
    pub fn folder(&mut self, path: &Path) {
        self.attempt(|it| it.folder(path));
    }

    /// For each entry of the folder that was named last.
    pub fn entry(&mut self, path: &Path, found: &Metadata) {
        if found.is_file() {
            self.attempt(|it| it.file(path, found));
        }
    }

    /// To be called before reading something that may be absent, or lie in no watched folder.
    pub fn depend_on(&mut self, path: &Path) {
        if let Some(active) = &mut self.active {
            active.needs_scan |= !active.sources.add(path, active.began);
        }
    }

    /// For a scan that met a failure which may pass without an event.
    pub fn doubt(&mut self) {
        self.active.iter_mut().for_each(|it| it.needs_scan = true);
    }

    pub fn end_scan(&mut self) {
        if let Some(active) = &mut self.active {
            active.events.end_round();
            active.is_complete = true;
        }
        // The open files must be known from now on, as one may be let go before the next call.
        self.attempt(Active::check);
    }

    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    /// A failure gives back every watch.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Active) -> io::Result<T>) -> Option<T> {
        let outcome = step(self.active.as_mut()?).ok();
        if outcome.is_none() {
            (self.active, self.resting) = (None, REST);
        }
        outcome
    }
}

impl Active {
    fn new(root: &Path, max_watches: usize) -> io::Result<Self> {
        let real = root.canonicalize()?;
        Ok(Self {
            root: root.to_owned(),
            events: Events::new(max_watches)?,
            mounts: Mounts::around(&real)?,
            real,
            open_files: OpenFiles::unknown(),
            sources: Sources::default(),
            began: Moment::now(),
            is_complete: false,
            needs_scan: false,
            changed: HashSet::new(),
            is_new_folder: false,
        })
    }

    fn begin_scan(&mut self) -> io::Result<()> {
        self.take_events()?;
        self.open_files.outwait_last_write();
        (self.began, self.sources) = (Moment::now(), Sources::default());
        self.is_complete = false;
        self.changed.clear();
        // No event tells that a folder above it was renamed.
        self.needs_scan = !self.sources.add(&self.root, self.began);
        self.events.begin_round();
        // A write to a mounted file is reported to the folder that it came from.
        let mut files =
            self.mounts.points().filter(|it| it.starts_with(&self.real) && it.is_file());
        files.try_for_each(|file| self.events.add(file).map(drop))
    }

    fn folder(&mut self, path: &Path) -> io::Result<()> {
        self.is_new_folder = self.events.add(path)?;
        // The scan opens each folder, which would itself fill the queue.
        if self.events.count().is_multiple_of(256) { self.take_events() } else { Ok(()) }
    }

    fn file(&mut self, path: &Path, found: &Metadata) -> io::Result<()> {
        if self.is_new_folder {
            self.open_files.suspect(path.to_owned());
        }
        let has_spare = self.events.count() < SPARE_WATCHES.min(self.events.max_watches() / 32);
        if (found.nlink() > 1 || has_spare) && self.events.add(path)? {
            self.needs_scan |= has_changed(path, found);
        }
        Ok(())
    }

    fn check(&mut self) -> io::Result<bool> {
        self.take_events()?;
        if !self.needs_scan && self.open_files.is_unknown() {
            let held = OpenFiles::held(&self.root, &self.real, &self.events.paths())?;
            // Those that were let go may have been written first.
            let earlier = std::mem::replace(&mut self.open_files, held);
            self.changed.extend(earlier.changed_since(self.began).cloned());
            self.take_events()?;
        }
        Ok(self.is_quiet_by_stamps())
    }

    fn take_changed_files(&mut self) -> io::Result<Option<HashSet<PathBuf>>> {
        self.take_events()?;
        if !self.needs_scan {
            self.open_files.outwait_last_write();
        }
        let now = Moment::now();
        self.check()?;
        if self.needs_scan || !self.is_complete {
            return Ok(None);
        }
        (self.began, self.is_new_folder) = (now, false);
        let files = std::mem::take(&mut self.changed);
        for path in &files {
            match path.symlink_metadata() {
                Ok(found) if found.is_file() => self.file(path, &found)?,
                Ok(found) if found.is_dir() => self.needs_scan = true,
                _ => {}
            }
        }
        Ok((!self.needs_scan).then_some(files))
    }

    fn glance(&mut self, most: usize) -> io::Result<bool> {
        let has_all_events = self.take_events_up_to(most)?;
        Ok(has_all_events && self.open_files.are_at_most(most) && self.is_quiet_by_stamps())
    }

    fn is_quiet_by_stamps(&mut self) -> bool {
        if !self.needs_scan {
            self.needs_scan = self.began.has_clock_gone_back() || self.sources.any_changed();
            self.changed.extend(self.open_files.changed_since(self.began).cloned());
        }
        self.is_complete && !self.needs_scan && self.changed.is_empty()
    }

    fn take_events(&mut self) -> io::Result<()> {
        self.needs_scan |= !self.take_events_up_to(MAX_EVENTS)?;
        Ok(())
    }

    /// Returns whether that was all.
    fn take_events_up_to(&mut self, most: usize) -> io::Result<bool> {
        self.needs_scan |= self.mounts.have_changed()?;
        self.events.take(most, |notice| match notice {
            Notice::Gap => {
                self.needs_scan = true;
                self.open_files.lose_track();
            }
            Notice::FolderChanged => self.needs_scan = true,
            Notice::Changed(_) if self.changed.len() >= MAX_NAMED => self.needs_scan = true,
            Notice::Changed(file) => drop(self.changed.insert(file)),
            Notice::Opened(file) => self.open_files.suspect(file),
        })
    }
}
