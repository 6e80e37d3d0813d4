//! Reads a tar stream's entries.
//!
//! The tar crate's reader is not used, for two reasons. It splits extended headers at newlines, so
//! it silently renames a file whose name holds one. And it keeps a header of any size in memory.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tar::{EntryType, Header};

pub const BLOCK: u64 = 512;
const MAX_HEADER_BYTES: u64 = 1 << 20;
const CUT_SHORT: &str = "it is cut short";
const DAMAGED: &str = "a header is damaged";

/// An entry as the stream has it, with its extended headers applied.
pub struct TarEntry {
    pub path: PathBuf,
    pub link: PathBuf,
    pub kind: EntryType,
    pub size: u64,
    pub mode: u32,
    pub owner: (u32, u32),
    pub modified: u64,
}

/// Goes on until the end marker or until `visit` returns false, and reads nothing beyond that.
pub fn walk(
    mut input: impl Read,
    mut visit: impl FnMut(TarEntry, &mut dyn Read) -> Result<bool>,
) -> Result<()> {
    let mut extended = Extended::default();
    while let Some(header) = next_header(&mut input)? {
        let kind = header.entry_type();
        if kind.is_pax_local_extensions() || kind.is_gnu_longname() || kind.is_gnu_longlink() {
            let size = header.entry_size()?;
            ensure!(size <= MAX_HEADER_BYTES, "a header is larger than 1 MiB");
            let mut content = vec![0; size.next_multiple_of(BLOCK) as usize];
            input.read_exact(&mut content).context(CUT_SHORT)?;
            extended.add(kind, &content[..size as usize]).context(DAMAGED)?;
            continue;
        }
        let raw = std::mem::take(&mut extended).apply(&header).context(DAMAGED)?;
        let padding = raw.size.wrapping_neg() % BLOCK;
        let mut content = input.by_ref().take(raw.size);
        if !visit(raw, &mut content)? {
            break;
        }
        content.set_limit(content.limit().saturating_add(padding));
        io::copy(&mut content, &mut io::sink())?;
        ensure!(content.limit() == 0, CUT_SHORT);
    }
    Ok(())
}

fn next_header(input: &mut impl Read) -> Result<Option<Header>> {
    let mut header = Header::new_old();
    input.read_exact(header.as_mut_bytes()).context(CUT_SHORT)?;
    if header.as_bytes().iter().all(|byte| *byte == 0) {
        return Ok(None);
    }
    let stated = header.cksum().context(DAMAGED)?;
    header.set_cksum();
    ensure!(header.cksum()? == stated, DAMAGED);
    Ok(Some(header))
}

/// What does not fit an entry's own header.
#[derive(Default)]
struct Extended {
    path: Option<PathBuf>,
    link: Option<PathBuf>,
    size: Option<u64>,
    uid: Option<u64>,
    gid: Option<u64>,
}

impl Extended {
    fn add(&mut self, kind: EntryType, mut content: &[u8]) -> Option<()> {
        let name = || Some(path(content.strip_suffix(b"\0").unwrap_or(content)));
        match kind {
            EntryType::GNULongName => self.path = name(),
            EntryType::GNULongLink => self.link = name(),
            _ => {
                while !content.is_empty() {
                    content = self.add_record(content)?;
                }
            }
        }
        Some(())
    }

    /// Takes one `LENGTH KEY=VALUE\n`, and returns what follows it.
    fn add_record<'a>(&mut self, records: &'a [u8]) -> Option<&'a [u8]> {
        let (length, _) = split_at(records, b' ')?;
        let (record, rest) = records.split_at_checked(number(length)?.try_into().ok()?)?;
        let (key, value) = split_at(split_at(record.strip_suffix(b"\n")?, b' ')?.1, b'=')?;
        match key {
            b"path" => self.path = Some(path(value)),
            b"linkpath" => self.link = Some(path(value)),
            b"size" => self.size = Some(number(value)?),
            b"uid" => self.uid = Some(number(value)?),
            b"gid" => self.gid = Some(number(value)?),
            _ => {}
        }
        Some(rest)
    }

    fn apply(self, header: &Header) -> Result<TarEntry> {
        let uid = self.uid.map_or_else(|| header.uid(), Ok)?;
        let gid = self.gid.map_or_else(|| header.gid(), Ok)?;
        Ok(TarEntry {
            path: self.path.unwrap_or_else(|| path(&header.path_bytes())),
            link: self.link.unwrap_or_else(|| path(&header.link_name_bytes().unwrap_or_default())),
            kind: header.entry_type(),
            size: self.size.map_or_else(|| header.entry_size(), Ok)?,
            mode: header.mode()? & 0o7777,
            owner: (uid.try_into()?, gid.try_into()?),
            modified: header.mtime()?,
        })
    }
}

fn split_at(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let index = bytes.iter().position(|byte| *byte == separator)?;
    Some((&bytes[..index], &bytes[index + 1..]))
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
