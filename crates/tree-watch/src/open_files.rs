//! The files that somebody may have open for writing. A write to a mapping, or by `io_submit`, has no
//! event until the file is closed and unmapped, so their times are read at each call.
//!
//! Opens cannot be counted against closes, as the kernel merges like events. So a file that was opened
//! stays here until a look at the processes clears it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use wire::proc_table::unescape;

use crate::stamps::Moment;

/// With more than this, one look at the processes is cheaper than reading their times again and again.
const MAX_SUSPECTS: usize = 64;
const MAX_HELD: usize = 1024;
/// For all processes. A hostile one can make its list of mappings as long as it likes.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct OpenFiles {
    paths: HashSet<PathBuf>,
    room: usize,
    /// There may be others.
    is_unknown: bool,
}

impl OpenFiles {
    pub(crate) fn unknown() -> Self {
        Self { paths: HashSet::new(), room: 0, is_unknown: true }
    }

    /// Those in the `watched` folders below `root`, whose real path is `real`, that some process holds.
    /// A process that we may not look into is passed over.
    pub(crate) fn held(root: &Path, real: &Path, watched: &HashSet<&Path>) -> io::Result<Self> {
        let (mut paths, began) = (HashSet::new(), Instant::now());
        let is_process = |it: &fs::DirEntry| it.file_name().as_encoded_bytes()[0].is_ascii_digit();
        for process in fs::read_dir("/proc")?.flatten().filter(is_process).map(|it| it.path()) {
            // In this order, since a file is mapped before its descriptor is closed.
            for file in descriptors(&process, real).chain(mappings(&process)) {
                let path = file.and_then(|it| Some(root.join(it.strip_prefix(real).ok()?)));
                paths.extend(path.filter(|it| it.parent().is_some_and(|it| watched.contains(it))));
                if paths.len() > MAX_HELD || began.elapsed() > PATIENCE {
                    return Err(ErrorKind::QuotaExceeded.into());
                }
            }
        }
        Ok(Self { room: paths.len() + MAX_SUSPECTS, paths, is_unknown: false })
    }

    pub(crate) fn suspect(&mut self, path: PathBuf) {
        if self.paths.len() < self.room {
            self.paths.insert(path);
        } else if !self.paths.contains(&path) {
            self.lose_track();
        }
    }

    pub(crate) fn lose_track(&mut self) {
        self.is_unknown = true;
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.is_unknown
    }

    pub(crate) fn are_at_most(&self, count: usize) -> bool {
        !self.is_unknown && self.paths.len() <= count
    }

    pub(crate) fn changed_since(&self, moment: Moment) -> impl Iterator<Item = &PathBuf> {
        let is_newer = move |it: fs::Metadata| moment.precedes_change_of(&it);
        self.paths.iter().filter(move |it| it.symlink_metadata().is_ok_and(is_newer))
    }

    /// A write just before a scan would otherwise pass for one after it, and cost a second scan.
    pub(crate) fn outwait_last_write(&self) {
        if self.changed_since(Moment::now()).next().is_some() {
            Moment::await_next();
        }
    }
}

/// An item for each one, with its file if that is open for writing, and below `folder`.
fn descriptors(process: &Path, folder: &Path) -> impl Iterator<Item = Option<PathBuf>> {
    fs::read_dir(process.join("fd")).into_iter().flatten().map_while(Result::ok).map(move |link| {
        let file = fs::read_link(link.path()).ok().filter(|it| it.starts_with(folder))?;
        // The link's own mode says how the file was opened.
        (link.metadata().ok()?.mode() & 0o200 != 0).then_some(file)
    })
}

/// An item for each one, with its file if it is shared. One that is read-only may not stay so.
fn mappings(process: &Path) -> impl Iterator<Item = Option<PathBuf>> {
    let lines = File::open(process.join("maps")).map(|it| BufReader::new(it).split(b'\n'));
    lines.into_iter().flatten().map_while(Result::ok).map(|line| {
        let mut fields = line.splitn(6, |it| *it == b' ');
        fields.nth(1).filter(|rights| rights.ends_with(b"s"))?;
        Some(unescape(fields.nth(3)?.trim_ascii_start()))
    })
}
