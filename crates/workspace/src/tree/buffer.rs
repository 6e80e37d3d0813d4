//! The contents of changed files, kept in a nameless file until all of them have arrived.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use io_tee::TeeReader;
use sha2::Sha256;

use super::baseline::Content;

/// The most that comes back at once. A sandbox can make a sparse file of any size for free.
pub(crate) const MAX_BYTES: u64 = 2 << 30;
pub(crate) const TOO_MUCH: &str =
    "more than 2 GiB changed at once; from an instance, `manage cp` copies it";
/// `tar` reads a long name whole into memory.
const MAX_HEADER: u64 = 64 << 10;
const BUFFER: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct FileBuffer {
    file: Option<File>,
    pieces: HashMap<String, BufferedFile>,
    length: u64,
    limit: u64,
}

pub(crate) struct BufferedFile {
    pub(crate) content: Content,
    pub(crate) size: u64,
    start: u64,
}

impl FileBuffer {
    pub(crate) fn new() -> Result<Self> {
        Self::in_folder(&tempfile::env::temp_dir(), MAX_BYTES)
    }

    /// For what may be too large for the folder of temporary files, which is often in memory.
    pub(crate) fn unlimited_in(folder: &Path) -> Result<Self> {
        Self::in_folder(folder, u64::MAX)
    }

    /// Reads a tar archive, in which the sandbox may send each of the `wanted` files once.
    pub(crate) fn receive(mut self, archive: impl Read, wanted: &[String]) -> Result<Self> {
        let mut wanted: HashSet<_> = wanted.iter().map(String::as_bytes).collect();
        let allowance = Cell::new(MAX_HEADER);
        let mut archive = tar::Archive::new(CappedReader(archive, &allowance));
        for entry in archive.entries()? {
            let entry = entry?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            ensure!(wanted.remove(path.as_bytes()), "the sandbox sent {path:.200?} unasked");
            // Anything else has replaced the file since it was listed, and is seen next time.
            if entry.header().entry_type().is_file() {
                let (size, mode) = (entry.size(), entry.header().mode()?);
                ensure!(size <= self.limit - self.length, "{path:?}: {TOO_MUCH}");
                allowance.set(size);
                ensure!(self.add(&path, entry, mode)?.size == size, "{path:?} was cut short");
            }
            allowance.set(MAX_HEADER);
        }
        // Reads to the end, or the sender would fail with a broken pipe.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(self)
    }

    pub(crate) fn add(
        &mut self,
        path: &str,
        content: impl Read,
        mode: u32,
    ) -> Result<&BufferedFile> {
        if self.file.is_none() {
            *self = Self::new()?;
        }
        let mut file = self.file.as_ref().context("no spool")?;
        file.seek(SeekFrom::Start(self.length))?;
        let mut out = BufWriter::with_capacity(BUFFER, file);
        let mut hash = Sha256::default();
        let size = io::copy(&mut TeeReader::new(content, &mut hash), &mut out)?;
        out.flush()?;
        let piece =
            BufferedFile { content: Content::of_hash(hash, mode), size, start: self.length };
        self.length += size;
        Ok(self.pieces.entry(path.to_owned()).insert_entry(piece).into_mut())
    }

    pub(crate) fn get(&self, path: &str) -> Option<&BufferedFile> {
        self.pieces.get(path)
    }

    pub(crate) fn read(&self, path: &str) -> io::Result<io::Take<&File>> {
        let (mut file, piece) =
            self.file.as_ref().zip(self.get(path)).ok_or(io::ErrorKind::NotFound)?;
        file.seek(SeekFrom::Start(piece.start))?;
        Ok(file.take(piece.size))
    }

    fn in_folder(folder: &Path, limit: u64) -> Result<Self> {
        let file = tempfile::tempfile_in(folder)
            .with_context(|| format!("cannot make a temporary file in {}", folder.display()))?;
        Ok(Self { file: Some(file), limit, ..Self::default() })
    }
}

/// Fails once more is read than the cell allows, where `Take` would only end.
struct CappedReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for CappedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1
            .set(left.ok_or_else(|| io::Error::other("the sandbox sent more than it announced"))?);
        Ok(length)
    }
}
