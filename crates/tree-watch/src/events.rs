//! One inotify instance, within bounds that leave the user's other programs room.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// Each keeps an inode in the kernel's memory.
const MAX_WATCHES: usize = 1 << 16;
const MAX_PATH_BYTES: usize = 8 << 20;
const INSTANCES_LEFT_FREE: usize = 16;

/// Only this kernel writes to these: ext2 to 4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and bcachefs.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0x794c_7630,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
];
const WANTED: WatchFlags =
    WatchFlags::ALL_EVENTS.difference(WatchFlags::ACCESS).difference(WatchFlags::CLOSE_NOWRITE);

pub(crate) struct Events {
    inotify: OwnedFd,
    max_watches: usize,
    watched: HashMap<i32, PathBuf>,
    /// Those of the last round that this one has not named yet.
    earlier: HashMap<i32, PathBuf>,
    path_bytes: usize,
}

pub(crate) enum Notice {
    /// Events were lost.
    Gap,
    FolderChanged,
    /// Of anything but a folder, as are the rest.
    Changed(PathBuf),
    Opened(PathBuf),
}

/// A quarter of the user's. Editors, and other sandboxes, draw on the same.
pub(crate) fn share_of_watches() -> usize {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    MAX_WATCHES.min(limit.trim().parse().unwrap_or(0) / 4)
}

impl Events {
    pub(crate) fn new(max_watches: usize) -> io::Result<Self> {
        let open = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let inotify = open()?;
        // The kernel does not say how many are left.
        (0..INSTANCES_LEFT_FREE).map(|_| open()).collect::<Result<Vec<_>, _>>()?;
        let (watched, earlier) = Default::default();
        Ok(Self { inotify, max_watches, watched, earlier, path_bytes: 0 })
    }

    pub(crate) fn count(&self) -> usize {
        self.watched.len()
    }

    pub(crate) fn max_watches(&self) -> usize {
        self.max_watches
    }

    pub(crate) fn paths(&self) -> HashSet<&Path> {
        self.watched.values().map(PathBuf::as_path).collect()
    }

    pub(crate) fn begin_round(&mut self) {
        self.end_round();
        (self.earlier, self.path_bytes) = (std::mem::take(&mut self.watched), 0);
    }

    /// Returns whether the watch is new at this path.
    pub(crate) fn add(&mut self, path: &Path) -> io::Result<bool> {
        let watch = match inotify::add_watch(&self.inotify, path, WANTED) {
            // A scan cannot read it either, and its folder reports when that changes.
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(false),
            // A security module may refuse only the watch.
            Err(Errno::ACCESS) if is_closed_to_us(path) => return Ok(false),
            added => added?,
        };
        let is_new = self.earlier.remove(&watch).is_none_or(|it| it != path);
        let is_remote = |it: rustix::fs::StatFs| !LOCAL.contains(&(it.f_type as u32));
        if is_new && rustix::fs::statfs(path).map_or_else(|it| it != Errno::NOENT, is_remote) {
            return Err(ErrorKind::Unsupported.into());
        }
        self.watched.insert(watch, path.to_owned());
        self.path_bytes += path.as_os_str().len();
        if self.count() > self.max_watches || self.path_bytes > MAX_PATH_BYTES {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        Ok(is_new)
    }

    /// Gives back the watches that this round has not named.
    pub(crate) fn end_round(&mut self) {
        for (watch, _) in self.earlier.drain() {
            // That of a deleted file is gone already.
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// Returns whether the queue is empty. It gives up soon after `most` events.
    pub(crate) fn take(&mut self, most: usize, mut note: impl FnMut(Notice)) -> io::Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut taken = 0;
        // What is in the buffer has left the queue.
        while taken <= most || !reader.is_buffer_empty() {
            taken += 1;
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(true),
                event => event?,
            };
            let kind = event.events();
            if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                note(Notice::Gap);
            }
            let Some(path) = self.watched.get(&event.wd()).or(self.earlier.get(&event.wd())) else {
                continue;
            };
            let name = event.file_name().map(|it| OsStr::from_bytes(it.to_bytes()));
            let path = || name.map_or_else(|| path.clone(), |it| path.join(it));
            match (kind.contains(ReadFlags::ISDIR), kind.contains(ReadFlags::OPEN)) {
                (true, true) => {}
                (true, false) => note(Notice::FolderChanged),
                (false, true) => note(Notice::Opened(path())),
                (false, false) => note(Notice::Changed(path())),
            }
            // It may have been opened under another name.
            if [ReadFlags::CREATE, ReadFlags::MOVED_TO].contains(&kind) {
                note(Notice::Opened(path()));
            }
            if kind.contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
            }
        }
        Ok(false)
    }
}

fn is_closed_to_us(path: &Path) -> bool {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).err() == Some(Errno::ACCESS)
}
