//! The stored audit. When it is full, its older part is merged into totals, not thrown away, so
//! the app cannot hide what it did by doing more.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use wire::audit::{Event, Record, Totals};

use super::{now, to_lines};

const MAX_BYTES: u64 = 4 << 20;
/// The newest records stay as they are.
const KEPT_BYTES: u64 = MAX_BYTES / 4;
const MAX_MERGED_DENIALS: usize = 2000;

/// Takes whole lines. Each write is stored whole or not at all.
pub struct AuditFile {
    path: PathBuf,
    file: File,
    length: u64,
}

impl AuditFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let length = file.metadata()?.len();
        let mut audit = Self { path: path.into(), file, length };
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
            let unreadable = |_| Record::new(now(), 1, Event::Dropped);
            totals
                .add(serde_json::from_slice(&line).unwrap_or_else(unreadable), MAX_MERGED_DENIALS);
            left = left.saturating_sub(line.len() as u64);
            line.clear();
        }

        let draft = self.path.with_extension("new");
        let mut new = File::create(&draft)?;
        new.write_all(&to_lines(totals.into_records()))?;
        io::copy(&mut old, &mut new)?;
        new.sync_data()?;
        let length = new.metadata()?.len();
        fs::rename(&draft, &self.path)?;
        (self.file, self.length) = (new, length);
        Ok(())
    }
}

impl Write for AuditFile {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if self.length + lines.len() as u64 > MAX_BYTES {
            self.compact()?;
        }
        self.append(lines).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
