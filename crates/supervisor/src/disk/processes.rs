//! Finds the files that have no name any more, and that the app's processes keep alive.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;

use super::walk::Tally;
use crate::cpu_time::CpuTime;

const DELETED: &[u8] = b" (deleted)";

/// What the processes' own counters say, since each began.
pub struct Counters {
    /// Bytes, with those of the children that they have reaped.
    pub written: u64,
    /// The kernel's time for those that keep us from reading that. None if we could not look.
    pub closed_time: Option<Duration>,
}

pub struct Scan<'a> {
    pub tally: &'a mut Tally,
    pub devices: &'a [u64],
    pub volumes: &'a [String],
    /// The inodes of those that have been looked into.
    pub sockets: HashSet<u64>,
}

impl Scan<'_> {
    /// Calls `pause` after each thread, which may end the scan.
    pub fn run<Why>(
        mut self,
        pause: &mut impl FnMut() -> ControlFlow<Why>,
    ) -> ControlFlow<Why, Counters> {
        let our_user = rustix::process::getuid().as_raw();
        let is_ours =
            |process: &PathBuf| fs::metadata(process).is_ok_and(|it| it.uid() == our_user);
        let Ok(all) = numbered(Path::new("/proc")) else {
            self.tally.has_gaps = true;
            return ControlFlow::Continue(Counters { written: 0, closed_time: None });
        };
        let (mut mapped, mut written, mut closed_time) = (Vec::new(), 0, Duration::ZERO);
        for process in all.into_iter().filter(|it| !it.ends_with("1") && is_ours(it)) {
            let (mut is_first, mut closed_slots) = (true, 0);
            // Each thread can have descriptors of its own, and can outlive the first.
            let threads = numbered(&process.join("task")).unwrap_or_default();
            for thread in threads.iter().filter(|thread| !has_ended(thread)) {
                if self.descriptors(thread).is_err() && !has_ended(thread) {
                    let slots = field(&thread.join("status"), "FDSize:").unwrap_or(0);
                    closed_slots = closed_slots.max(slots);
                } else if is_first {
                    is_first = self.mappings(thread, &mut mapped).is_err();
                }
                pause()?;
            }
            self.tally.add_unmeasured(closed_slots);
            if closed_slots > 0 {
                closed_time += CpuTime::of(&process).map(|it| it.kernel).unwrap_or_default();
            }
            written += field(&process.join("io"), "write_bytes:").unwrap_or(0);
        }
        // Last, since any process may also have one of them open.
        mapped.into_iter().for_each(|inode| self.tally.add_mapped(self.devices[0], inode));
        ControlFlow::Continue(Counters { written, closed_time: Some(closed_time) })
    }

    /// Fails for a process that has made itself not dumpable.
    fn descriptors(&mut self, thread: &Path) -> io::Result<()> {
        for link in numbered(&thread.join("fd"))?.into_iter().chain([thread.join("exe")]) {
            let file = match rustix::fs::stat(&link) {
                Err(Errno::NOENT) => continue,
                file => file?,
            };
            if self.devices.contains(&file.st_dev) && is_deleted(&file, &link) {
                self.tally.add_once(&file);
            } else if FileType::from_raw_mode(file.st_mode).is_socket()
                && self.sockets.insert(file.st_ino)
            {
                // Descriptors that were sent and not received belong to no process.
                let about = thread.join("fdinfo").join(link.file_name().unwrap_or_default());
                self.tally.add_unmeasured(field(&about, "scm_fds:").unwrap_or(0));
            }
        }
        Ok(())
    }

    /// Collects the inodes of deleted files. Only root may ask for their sizes.
    fn mappings(&self, thread: &Path, inodes: &mut Vec<u64>) -> io::Result<()> {
        for line in BufReader::new(File::open(thread.join("maps"))?).split(b'\n') {
            let line = line?;
            let Some(line) = line.strip_suffix(DELETED) else { continue };
            let line = String::from_utf8_lossy(line);
            let mut rest = line.splitn(6, ' ').skip(4);
            let (inode, path) = (rest.next().and_then(|it| it.parse::<u64>().ok()), rest.next());
            let path = Path::new(path.unwrap_or_default().trim_start());
            inodes.extend(inode.filter(|_| self.volumes.iter().any(|it| path.starts_with(it))));
        }
        Ok(())
    }
}

/// gVisor goes on counting a link that was removed.
fn is_deleted(file: &Stat, link: &Path) -> bool {
    let says_so = |path: PathBuf| path.as_os_str().as_encoded_bytes().ends_with(DELETED);
    file.st_nlink == 0 || wire::gvisor::is_the_kernel() && fs::read_link(link).is_ok_and(says_so)
}

fn numbered(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_number = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    Ok(fs::read_dir(folder)?.flatten().filter(is_number).map(|entry| entry.path()).collect())
}

/// It has no memory left. Its folder then looks like that of one that hides.
fn has_ended(thread: &Path) -> bool {
    fs::read(thread.join("statm")).is_ok_and(|sizes| sizes.starts_with(b"0 "))
}

fn field(file: &Path, name: &str) -> Option<u64> {
    // `status` has the process's name, which may be any bytes.
    crate::cgroup::number_in(&String::from_utf8_lossy(&fs::read(file).ok()?), name)
}
