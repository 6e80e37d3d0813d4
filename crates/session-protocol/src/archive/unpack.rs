use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::BorrowedFd;
use std::path::{Component, Path};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, linkat, symlinkat, unlinkat};
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType};

use super::PERMISSIONS;
use super::folders::{Attributes, Folders};
use crate::{At, CHUNK, Failure, Skipped, Staged};

/// The most bytes between two contents. `tar` reads long names and extensions whole into memory.
const MAX_HEADERS: u64 = 256 << 10;
const MAX_PATH: usize = 4096;

/// Unpacks into the folder `root`, which is created if missing. Nothing is ever written through a
/// link below it. Each file appears whole or not at all. Links are made as they are, so this is
/// for a sandbox's side only. An entry `.` sets the root's own mode.
pub fn unpack(root: &Path, input: impl Read) -> Result<Skipped, Failure> {
    if !root.exists() {
        fs::create_dir_all(root).at(root)?;
    }
    let mut unpacker = Unpacker {
        folders: Folders::new(File::open(root.join(".")).at(root)?),
        root_attributes: None,
        skipped: Skipped::default(),
        buffer: vec![0; CHUNK],
    };
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = Archive::new(LimitedReader { input, allowance: &allowance });
    for entry in archive.entries().at(root)? {
        let mut entry = entry.at(root)?;
        let path = entry.path().at(root)?.into_owned();
        allowance.set(u64::MAX);
        unpacker.add(&path, &mut entry).at(root.join(&path))?;
        allowance.set(MAX_HEADERS);
    }
    let folder = unpacker.folders.finish().at(root)?;
    if let Some(attributes) = unpacker.root_attributes {
        // A root that is somebody else's, such as /tmp, keeps its own.
        let _ = attributes.apply(&folder);
    }
    Ok(unpacker.skipped)
}

struct Unpacker {
    folders: Folders,
    root_attributes: Option<Attributes>,
    skipped: Skipped,
    buffer: Vec<u8>,
}

impl Unpacker {
    fn add(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() || kind.is_pax_local_extensions() {
            return Ok(());
        }
        let names = names(path)?;
        let time = Duration::new(entry.header().mtime()?, nanoseconds(entry)?.unwrap_or(0));
        let attributes = Attributes {
            mode: entry.header().mode()? & PERMISSIONS,
            modified: UNIX_EPOCH.checked_add(time).unwrap_or(UNIX_EPOCH),
        };
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match (kind, names.split_last()) {
            (EntryType::Directory, None) => self.root_attributes = Some(attributes),
            (_, None) => return Err(invalid("an entry has no name")),
            (EntryType::Directory, _) => {
                self.folders.enter(&names)?;
                self.folders.describe(attributes)?;
            }
            (EntryType::Regular, Some((name, parents))) => {
                let mut staged = Staged::create(self.folders.enter(parents)?, 0o600)?;
                copy_whole(entry, &mut staged.file, &mut self.buffer)?;
                attributes.apply(&staged.file)?;
                staged.commit(name)?;
            }
            (EntryType::Symlink, Some((name, parents))) => {
                let folder = self.folders.enter(parents)?;
                make_room(folder, name)?;
                symlinkat(&target, folder, *name)?;
            }
            (EntryType::Link, Some((name, parents))) => self.hard_link(&target, parents, name)?,
            _ => self.skipped.add(path, "not a file, folder or link"),
        }
        Ok(())
    }

    fn hard_link(&mut self, target: &Path, parents: &[&OsStr], name: &OsStr) -> io::Result<()> {
        let target = names(target)?;
        let (original, above) = target.split_last().ok_or(invalid("a hard link has no target"))?;
        if (above, *original) == (parents, name) {
            return Ok(());
        }
        let source = self.folders.look_up(above)?;
        let folder = self.folders.enter(parents)?;
        make_room(folder, name)?;
        Ok(linkat(&source, *original, folder, name, AtFlags::empty())?)
    }
}

/// The part of an entry's time that its own header has no room for.
fn nanoseconds(entry: &mut Entry<impl Read>) -> io::Result<Option<u32>> {
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    let time = records.find(|record| record.key() == Ok("mtime")).and_then(|it| it.value().ok());
    let fraction = time.and_then(|time| time.split_once('.')).map(|(_, fraction)| fraction);
    Ok(fraction.and_then(|digits| format!("{digits:0<9.9}").parse().ok()))
}

fn names(path: &Path) -> io::Result<Vec<&OsStr>> {
    if path.as_os_str().len() > MAX_PATH {
        return Err(invalid("the name is too long"));
    }
    let components = path.components().filter(|component| *component != Component::CurDir);
    components
        .map(|component| match component {
            Component::Normal(name) => Ok(name),
            _ => Err(invalid("the name leads out of the destination")),
        })
        .collect()
}

/// Whether a link `depth` folders below the root points below the root. A `..` counts only at the
/// start, where it climbs real folders: after a name it could climb out of another link.
pub fn stays_inside(target: &Path, depth: usize) -> bool {
    let components = || target.components().filter(|component| *component != Component::CurDir);
    let climbs = components().take_while(|component| *component == Component::ParentDir).count();
    climbs <= depth && components().skip(climbs).all(|it| matches!(it, Component::Normal(_)))
}

fn copy_whole(entry: &mut Entry<impl Read>, file: &mut File, buffer: &mut [u8]) -> io::Result<()> {
    let mut left = entry.size();
    while left > 0 {
        let length = left.min(buffer.len() as u64) as usize;
        entry.read_exact(&mut buffer[..length]).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => invalid("the archive ends inside this file"),
            _ => error,
        })?;
        io::Write::write_all(file, &buffer[..length])?;
        left -= length as u64;
    }
    Ok(())
}

fn make_room(folder: BorrowedFd, name: &OsStr) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

struct LimitedReader<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| invalid("a header in the archive is too large"))?);
        Ok(length)
    }
}
