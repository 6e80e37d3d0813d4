//! How much an archive may hold. Each entry is judged by its header, before its content is read.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use model::spec::Size;
use report::Hint;
use report::text::BinaryBytes;
use tarball::{TarEntry, walk};
use wire::disk::{Amount, Disk};

const ENTRIES: u64 = 1_000_000;
/// A limit above 20g allows more entries too.
const BYTES_PER_ENTRY: u64 = (20 << 30) / ENTRIES + 1;
/// What the disk takes for a file is a multiple of this.
const DISK_BLOCK: u64 = 4096;
const AUDITS: [&str; 2] = ["volumes/state/audit.jsonl", "volumes/state/build-audit.jsonl"];
/// `egress` keeps an audit at little more than half of this, and its memory grows with it.
const AUDIT_BYTES: u64 = 8 << 20;
/// Reading ahead ends with the first of these, and the second for each entry. So it goes on only
/// through small files.
const LOOK_AHEAD: (u64, u64) = (64 << 20, 2048);

#[derive(Debug, Clone, Copy)]
pub(crate) struct ArchiveLimits {
    stated: Amount,
    /// What the engine's disk has above its floor.
    room: Amount,
    used: Amount,
}

impl ArchiveLimits {
    /// With no `size`, only the room counts.
    pub(crate) fn new(size: Option<Size>, room: Amount) -> Self {
        let bytes = size.map_or(u64::MAX, Size::bytes);
        let stated = Amount { bytes, files: ENTRIES.max(bytes / BYTES_PER_ENTRY) };
        Self { stated, room, used: Amount::default() }
    }

    pub(super) fn count(&mut self, entry: &TarEntry) -> Result<()> {
        let Self { stated, room, used } = self;
        let size = entry.size.checked_next_multiple_of(DISK_BLOCK).unwrap_or(u64::MAX);
        (used.bytes, used.files) = (used.bytes.saturating_add(size), used.files + 1);
        ensure!(
            entry.size <= AUDIT_BYTES || AUDITS.iter().all(|audit| entry.path != Path::new(audit)),
            "its audit is larger than 8 MiB, which no instance's is"
        );
        for (limit, whose, remedy) in [
            (stated, "an import may have", "if you trust it, raise the limit with --disk"),
            (room, "the engine's disk has room for", "make room there"),
        ] {
            let excess = match *limit {
                Amount { bytes, .. } if used.bytes > bytes => BinaryBytes(bytes).to_string(),
                Amount { files, .. } if used.files > files => format!("{files} entries"),
                _ => continue,
            };
            return Err(anyhow!("it holds more than the {excess} that {whose}").hint(remedy));
        }
        Ok(())
    }

    /// Refuses a flood of entries before the engine has spent minutes on making them. Returns all of
    /// the input again. Damage is left for the reader to name.
    pub(crate) fn look_ahead<R: Read>(mut self, mut input: R) -> Result<io::Chain<File, R>> {
        let mut copy = tempfile::tempfile()?;
        let most = Disk::holding(&copy)?.free.bytes / 2;
        let (until, mut refusal) = (Cell::new(LOOK_AHEAD.0.min(most)), None);
        let mut ahead =
            Ahead { input: &mut input, copy: &mut copy, read: 0, until: &until, failure: None };
        let _named_later = walk(BufReader::with_capacity(1 << 16, &mut ahead), |entry, _| {
            until.set((until.get() + LOOK_AHEAD.1).min(most));
            refusal = self.count(&entry).err();
            Ok(refusal.is_none())
        });
        if let Some(error) = refusal.or(ahead.failure.map(Into::into)) {
            return Err(error);
        }
        copy.rewind()?;
        Ok(copy.chain(input))
    }
}

/// Copies what is read, and seems to end at `until`.
struct Ahead<'a, R> {
    input: R,
    copy: &'a mut File,
    read: u64,
    until: &'a Cell<u64>,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Ahead<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.read >= self.until.get() || self.failure.is_some() {
            return Ok(0);
        }
        let count = self.input.read(buffer)?;
        self.failure = self.copy.write_all(&buffer[..count]).err();
        self.read += count as u64;
        Ok(count)
    }
}
