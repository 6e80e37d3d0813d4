//! The mounts in and above a folder. One that comes or goes changes what is there with no event.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wire::proc_table::unescape;

pub(crate) struct Mounts {
    table: File,
    folder: PathBuf,
    /// Each one's place, and its line of the table.
    found: Vec<(PathBuf, Vec<u8>)>,
}

impl Mounts {
    pub(crate) fn around(real: &Path) -> io::Result<Self> {
        let table = File::open("/proc/self/mountinfo")?;
        let mut this = Self { table, folder: real.to_owned(), found: Vec::new() };
        this.found = this.read()?;
        Ok(this)
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = &Path> {
        self.found.iter().map(|(point, _)| point.as_path())
    }

    /// Since this was last asked.
    pub(crate) fn have_changed(&mut self) -> io::Result<bool> {
        let mut table = [PollFd::new(&self.table, PollFlags::PRI)];
        if rustix::io::retry_on_intr(|| poll(&mut table, Some(&Timespec::default())))? == 0 {
            return Ok(false);
        }
        let now = self.read()?;
        Ok(std::mem::replace(&mut self.found, now) != self.found)
    }

    fn read(&mut self) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let mut text = Vec::new();
        self.table.rewind()?;
        self.table.read_to_end(&mut text)?;
        let mounts = text.split(|it| *it == b'\n').filter_map(|line| {
            let point = unescape(line.split(|it| *it == b' ').nth(4)?);
            let matters = point.starts_with(&self.folder) || self.folder.starts_with(&point);
            matters.then(|| (point, line.to_vec()))
        });
        Ok(mounts.collect())
    }
}
