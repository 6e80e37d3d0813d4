//! The stored audit. When it is full, its older part is merged into totals, not thrown away, so
//! the app cannot hide what it did by doing more. Room for its last records is taken in
//! advance, so the app cannot hide it by filling the disk either.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use wire::audit::{AuditEvent, AuditRecord, Totals};
use wire::disk::Disk;

use super::queue::AuditOutput;
use super::{now, to_lines};

const MAX_BYTES: u64 = 4 << 20;
/// The newest records stay as they are.
const KEPT_BYTES: u64 = MAX_BYTES / 4;
const MAX_MERGED_DENIALS: usize = 2000;
/// Enough for the merged records of several hundred hosts. Only the last write may use it.
const RESERVE: u64 = 128 << 10;

/// Takes whole lines. Each write is stored whole or not at all.
pub struct AuditFile {
    path: PathBuf,
    file: File,
    length: u64,
    /// The length up to which the disk is known to have given it room.
    reserved: u64,
}

impl AuditFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let length = file.metadata()?.len();
        let mut audit = Self { path: path.into(), file, length, reserved: 0 };
        // A kill may have torn the last line, which must not spoil the next. On a full disk it
        // will, and readers count that line as dropped.
        let mut last = [b'\n'];
        audit.file.read_at(&mut last, length.saturating_sub(1))?;
        if last != *b"\n" {
            audit.append(b"\n").ok();
        }
        Ok(audit)
    }

    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all_at(lines, self.length) {
            self.reserved = 0;
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length += lines.len() as u64;
        Ok(())
    }

    fn compact(&mut self) -> io::Result<()> {
        let mut old = BufReader::new(File::open(&self.path)?);
        let mut totals = Totals::default();
        let mut line = Vec::new();
        let mut left = self.length;
        while left > KEPT_BYTES && old.read_until(b'\n', &mut line)? > 0 {
            let unreadable = |_| AuditRecord::new(now(), 1, AuditEvent::Dropped);
            totals
                .add(serde_json::from_slice(&line).unwrap_or_else(unreadable), MAX_MERGED_DENIALS);
            left = left.saturating_sub(line.len() as u64);
            line.clear();
        }

        let draft = self.path.with_extension("new");
        let mut write = |totals: Totals| {
            let mut new = File::create(&draft)?;
            new.write_all(&to_lines(&Vec::from_iter(totals.into_records())))?;
            io::copy(&mut old, &mut new)?;
            new.sync_data()?;
            let length = new.metadata()?.len();
            let reserved = reserve(&new, length)?;
            fs::rename(&draft, &self.path)?;
            io::Result::Ok((new, length, reserved))
        };
        (self.file, self.length, self.reserved) =
            write(totals).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Ok(())
    }
}

impl Write for AuditFile {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if self.length + lines.len() as u64 > MAX_BYTES {
            self.compact()?;
        }
        let end = self.length + lines.len() as u64;
        if end + RESERVE > self.reserved {
            self.reserved = reserve(&self.file, end)?;
        }
        self.append(lines).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AuditOutput for AuditFile {
    fn put(&mut self, lines: &[u8]) -> io::Result<()> {
        self.write_all(lines)
    }

    fn put_last(&mut self, lines: &[u8]) -> io::Result<()> {
        self.write_all(lines).or_else(|_| self.append(lines))
    }
}

/// Takes room beyond `length` and leaves the file's own as it is. Returns where that room ends.
fn reserve(file: &File, length: u64) -> io::Result<u64> {
    let end = length + 2 * RESERVE;
    match fallocate(file, FallocateFlags::KEEP_SIZE, 0, end) {
        // Such a file system can only be asked what it has left.
        Err(Errno::OPNOTSUPP) if Disk::holding(file)?.free.bytes >= end => Ok(end),
        outcome => outcome.map(|()| end).map_err(Into::into),
    }
}
