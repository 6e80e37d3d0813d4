//! A tar stream of `manage`'s making into volumes. Only root keeps its owners.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chownat, fchmod, linkat,
    mkdirat, mknodat, openat, symlinkat, syncfs, unlinkat, utimensat,
};
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType, Header};

use crate::walk::enter;

/// Names begin with the last part of `folder`, and go on with one of `volumes`.
pub(crate) fn volumes(folder: &Path, volumes: &[&str], input: impl Read) -> Result<()> {
    let top = folder.file_name().unwrap_or_default();
    into(folder, input, |name| {
        let below = name.strip_prefix(top).ok()?;
        volumes.iter().any(|volume| below.starts_with(volume)).then(|| below.to_owned())
    })?;
    Ok(syncfs(enter(CWD, folder)?)?)
}

/// `place` gives an entry's path below `folder`, if it may have one.
pub(crate) fn into(
    folder: &Path,
    input: impl Read,
    place: impl Fn(&Path) -> Option<PathBuf>,
) -> Result<()> {
    let top = enter(CWD, folder)?;
    let place = |name: &Path| {
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
        place(name).filter(|_| is_plain).context("it lies outside the volumes")
    };
    let (mut archive, mut folders) = (Archive::new(input), Vec::new());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let mut add = || {
            let path = place(&name)?;
            let link = entry.link_name()?.unwrap_or_default().into_owned();
            let kind = entry.header().entry_type();
            let link = if kind.is_hard_link() { place(&link)? } else { link };
            add(&top, &path, &link, &mut entry)?;
            folders.extend(kind.is_dir().then(|| (path, entry.header().clone())));
            anyhow::Ok(())
        };
        add().with_context(|| format!("cannot write {}", name.display()))?;
    }
    // The reader takes a stream that ends between two entries for whole. It has read half the marker.
    archive.into_inner().read_exact(&mut [0; 512]).context("the data is cut short")?;
    // Last, since writing in a folder changes its time, and its mode may forbid that.
    for (path, header) in folders.iter().rev() {
        let (parent, name) = parent_of(&top, path)?;
        describe(&parent, name, header, Some(enter(&parent, name)?))?;
    }
    Ok(())
}

fn add(top: &OwnedFd, path: &Path, link: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
    let ((parent, name), kind) = (parent_of(top, path)?, entry.header().entry_type());
    match unlinkat(&parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => {}
        // The top of a volume may be a mount in a folder that is read-only.
        Err(_) if kind.is_dir() && enter(&parent, name).is_ok() => return Ok(()),
        Err(error) => return Err(error.into()),
    }
    let mut file = None;
    match kind {
        EntryType::Directory => return Ok(mkdirat(&parent, name, Mode::RWXU)?),
        EntryType::Link => {
            let (from, other) = parent_of(top, link)?;
            return Ok(linkat(from, other, &parent, name, AtFlags::empty())?);
        }
        EntryType::Symlink => symlinkat(link, &parent, name)?,
        EntryType::Fifo => {
            mknodat(&parent, name, FileType::Fifo, Mode::RUSR, 0)?;
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW;
            file = Some(openat(&parent, name, flags, Mode::empty())?);
        }
        EntryType::Regular => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let mut new = File::from(openat(&parent, name, flags, Mode::RUSR)?);
            ensure!(io::copy(entry, &mut new)? == entry.size(), "the data is cut short");
            file = Some(new.into());
        }
        _ => bail!("it is neither a file, a folder, a link nor a pipe"),
    }
    describe(&parent, name, entry.header(), file)
}

/// A mode can be set safely only through a descriptor, and a link has none.
fn describe(
    parent: &OwnedFd,
    name: &OsStr,
    header: &Header,
    opened: Option<OwnedFd>,
) -> Result<()> {
    if rustix::process::geteuid().is_root() {
        let uid = Uid::from_raw(header.uid()?.try_into()?);
        let gid = Gid::from_raw(header.gid()?.try_into()?);
        chownat(parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    if let Some(opened) = opened {
        fchmod(opened, Mode::from_raw_mode(header.mode()? & 0o7777))?;
    }
    let time = Timespec { tv_sec: header.mtime()?.try_into()?, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Makes the folders on the way that the stream has not named.
fn parent_of<'a>(top: &OwnedFd, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
    let (mut folder, mut parts) = (top.as_fd().try_clone_to_owned()?, path.iter());
    let name = parts.next_back().context("it has no name")?;
    for part in parts {
        folder = match enter(&folder, part) {
            Err(Errno::NOENT) => {
                mkdirat(&folder, part, Mode::from_raw_mode(0o755))?;
                enter(&folder, part)?
            }
            entered => entered?,
        };
    }
    Ok((folder, name))
}
