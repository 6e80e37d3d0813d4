//! Folders as a tar stream, with owners, modes, times and hard links.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, fstat, openat, readlinkat, statat};
use rustix::io::Errno;
use session_protocol::archive::append_symlink;
use tar::{Builder, EntryType, Header};

use crate::walk::{enter, names_in};

/// Names begin with the last part of `folder`. A volume that nothing has made yet is left out.
pub(crate) fn volumes(folder: &Path, volumes: &[&str], output: impl Write) -> Result<()> {
    let (mut archive, top) = (Builder::new(Unfinished(Some(output))), folder.file_name());
    let packed = volumes.iter().try_for_each(|volume| match enter(CWD, folder.join(volume)) {
        Err(Errno::NOENT) => Ok(()),
        opened => tree(&mut archive, opened?, Path::new(top.unwrap_or_default()).join(volume)),
    });
    finish(archive, packed)
}

/// One folder, under another name.
pub(crate) fn folder_as(folder: &Path, name: &str, output: impl Write) -> Result<()> {
    let mut archive = Builder::new(Unfinished(Some(output)));
    let packed = tree(&mut archive, enter(CWD, folder)?, name.into());
    finish(archive, packed)
}

/// The builder writes an end marker when it is dropped, which would pass a part off as the whole.
struct Unfinished<W>(Option<W>);

fn finish<W: Write>(mut archive: Builder<Unfinished<W>>, packed: Result<()>) -> Result<()> {
    if packed.is_err() {
        archive.get_mut().0 = None;
    }
    packed?;
    Ok(archive.into_inner()?.flush()?)
}

fn tree<W: Write>(archive: &mut Builder<W>, top: OwnedFd, mut path: PathBuf) -> Result<()> {
    archive.append_data(&mut header(&fstat(&top)?, EntryType::Directory), &path, io::empty())?;
    let (mut open, mut first_names) = (vec![(names_in(&top)?, top)], HashMap::new());
    while let Some((names, folder)) = open.last_mut() {
        let Some(name) = names.pop() else {
            open.pop();
            path.pop();
            continue;
        };
        path.push(&name);
        let added = add(archive, folder, &name, &path, &mut first_names);
        match added.with_context(|| format!("cannot read {}", path.display()))? {
            Some(inner) => open.push((names_in(&inner)?, inner)),
            None => drop(path.pop()),
        }
    }
    Ok(())
}

/// Returns the entry, if it is a folder.
fn add<W: Write>(
    archive: &mut Builder<W>,
    folder: &OwnedFd,
    name: &OsStr,
    path: &Path,
    first_names: &mut HashMap<(u64, u64), PathBuf>,
) -> Result<Option<OwnedFd>> {
    let found = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let kind = match FileType::from_raw_mode(found.st_mode) {
        FileType::Directory => EntryType::Directory,
        FileType::Fifo => EntryType::Fifo,
        FileType::CharacterDevice => EntryType::Char,
        FileType::BlockDevice => EntryType::Block,
        FileType::Socket | FileType::Unknown => return Ok(None),
        FileType::Symlink => {
            let target = readlinkat(folder, name, Vec::new())?;
            let target = Path::new(OsStr::from_bytes(target.as_bytes()));
            append_symlink(archive, header(&found, EntryType::Symlink), path, target)?;
            return Ok(None);
        }
        FileType::RegularFile => {
            match (found.st_nlink > 1).then(|| first_names.entry((found.st_dev, found.st_ino))) {
                Some(Entry::Occupied(first)) => {
                    archive.append_link(&mut header(&found, EntryType::Link), path, first.get())?
                }
                entry => {
                    entry.map(|entry| entry.or_insert(path.to_owned()));
                    add_file(archive, folder, name, path)?;
                }
            }
            return Ok(None);
        }
    };
    archive.append_data(&mut header(&found, kind), path, io::empty())?;
    Ok(kind.is_dir().then(|| enter(folder, name)).transpose()?)
}

fn add_file<W: Write>(
    archive: &mut Builder<W>,
    folder: &OwnedFd,
    name: &OsStr,
    path: &Path,
) -> Result<()> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    let (mut header, size) = (header(&fstat(&file)?, EntryType::Regular), file.metadata()?.len());
    header.set_size(size);
    let mut content = file.take(size);
    archive.append_data(&mut header, path, &mut content)?;
    ensure!(content.limit() == 0, "it shrank meanwhile");
    Ok(())
}

fn header(found: &Stat, kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(found.st_mode & 0o7777);
    header.set_uid(found.st_uid.into());
    header.set_gid(found.st_gid.into());
    header.set_mtime(found.st_mtime.try_into().unwrap_or(0));
    header.set_size(0);
    header
}

impl<W: Write> Write for Unfinished<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.flush()
    }
}
