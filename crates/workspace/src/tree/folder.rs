//! The host's folder, reached by descriptors a name at a time, so that no link is ever followed.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::path::Arg;

use super::baseline::{Content, is_executable};
use super::listing::Stamp;
use super::pending_file::PendingFile;
use super::times;

pub(crate) struct HostFolder(File);

/// Something that is at a path now.
pub(crate) struct PathState {
    /// `None` for a socket, a device or the like.
    pub(crate) content: Option<Content>,
    pub(crate) stamp: Stamp,
}

/// What a file gets beside its content.
#[derive(Clone, Copy)]
pub(crate) struct FileAttributes {
    pub(crate) mode: u32,
    /// Whether the mode is one that the host had, and so is taken as it is.
    pub(crate) is_restored: bool,
    pub(crate) modified: i64,
}

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

impl HostFolder {
    pub(crate) fn open(root: &Path) -> Result<Self> {
        let opened = rustix::fs::open(root, NO_LINK | OFlags::DIRECTORY, Mode::empty());
        Ok(Self(
            opened.with_context(|| format!("cannot open the workspace {}", root.display()))?.into(),
        ))
    }

    /// Until the folder is dropped, other transfers into it wait.
    pub(crate) fn lock(&self) {
        // NFS locks no folders. There the check just before each write is all that remains.
        let _ = self.0.lock();
    }

    pub(crate) fn look(&self, path: &str) -> io::Result<Option<PathState>> {
        let (parent, name) = match self.parent(path, false) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            opened => opened?,
        };
        let Some(metadata) = metadata(&parent, name)? else { return Ok(None) };
        let content = if metadata.is_dir() {
            Some(Content::Folder)
        } else if metadata.is_symlink() {
            rustix::fs::readlinkat(&parent, name, Vec::new())?.into_string().ok().map(Content::Link)
        } else if metadata.is_file() {
            Some(Content::of_file(open_file(&parent, name)?.0, metadata.mode())?)
        } else {
            None
        };
        Ok(Some(PathState { content, stamp: Stamp::of(&metadata) }))
    }

    pub(crate) fn read(&self, path: &str) -> io::Result<(File, Metadata)> {
        let (parent, name) = self.parent(path, false)?;
        open_file(&parent, name)
    }

    pub(crate) fn mode(&self, path: &str) -> io::Result<u32> {
        let (parent, name) = self.parent(path, false)?;
        Ok(metadata(&parent, name)?.ok_or(ErrorKind::NotFound)?.mode() & 0o777)
    }

    /// Removes the temporary file of a killed transfer. Failure is harmless, as no transfer lists
    /// it.
    pub(crate) fn discard(&self, path: &str) {
        if let Ok((parent, name)) = self.parent(path, false) {
            let _ = rustix::fs::unlinkat(&parent, name, AtFlags::empty());
        }
    }

    pub(crate) fn touch(&self, path: &str, expected: Stamp, modified: i64) -> io::Result<()> {
        let (parent, name) = self.parent(path, false)?;
        expect(&parent, name, Some(expected))?;
        open_file(&parent, name)?.0.set_modified(times::at(modified))
    }

    /// This and the other changes fail with `AlreadyExists` unless they find what is `expected`.
    pub(crate) fn remove(&self, path: &str, expected: Option<Stamp>) -> io::Result<()> {
        let (parent, name) = self.parent(path, false)?;
        let is_folder = expect(&parent, name, expected)?.is_some_and(|found| found.is_dir());
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(rustix::fs::unlinkat(&parent, name, flags)?)
    }

    pub(crate) fn make_folder(&self, path: &str, mode: u32) -> io::Result<()> {
        let (parent, name) = self.parent(path, true)?;
        make_folder(&parent, name, mode)
    }

    pub(crate) fn make_link(&self, path: &str, target: &str) -> io::Result<()> {
        let (parent, name) = self.parent(path, true)?;
        rustix::fs::symlinkat(target, &parent, name)?;
        give(&parent, name, &parent.metadata()?);
        Ok(())
    }

    /// A file that is replaced keeps its owner and its mode, but for the executable bit. `scratch` is
    /// a folder of our own.
    pub(crate) fn write(
        &self,
        path: &str,
        mut content: impl Read,
        attributes: FileAttributes,
        expected: Option<Stamp>,
        scratch: Option<&File>,
    ) -> io::Result<()> {
        let FileAttributes { mode, is_restored, modified } = attributes;
        let (parent, name) = self.parent(path, true)?;
        let old = expect(&parent, name, expected)?;
        let pending_file =
            PendingFile::create(&parent, if old.is_some() { 0o600 } else { mode & 0o775 })?;
        let mut file = pending_file.file();
        let owner = old.clone().map_or_else(|| parent.metadata(), Ok)?;
        // Only root can do this, and for other users the failure is harmless.
        let _ = std::os::unix::fs::fchown(file, Some(owner.uid()), Some(owner.gid()));
        io::copy(&mut content, &mut file)?;
        let kept = old.map(|old| old.mode() & 0o777).map(|old| {
            match (is_executable(old), is_executable(mode)) {
                (false, true) => old | 0o100 | (old & 0o044) >> 2,
                (true, false) => old & !0o111,
                _ => old,
            }
        });
        if let Some(mode) = is_restored.then_some(mode).or(kept) {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        // Some shared disks let only the owner set a time. The file then has the current one, which
        // at worst causes a rebuild.
        let _ = file.set_modified(times::at(modified));
        match expect(&parent, name, expected)? {
            Some(_) => pending_file.replace(name, scratch),
            None => pending_file.add(name),
        }
    }

    fn parent<'a>(&self, path: &'a str, create: bool) -> io::Result<(File, &'a str)> {
        let mut names = path.split('/');
        let last = names.next_back().unwrap_or(path);
        let mut folder = self.0.try_clone()?;
        for name in names {
            let open =
                || rustix::fs::openat(&folder, name, NO_LINK | OFlags::DIRECTORY, Mode::empty());
            folder = match open() {
                Err(Errno::NOENT) if create => {
                    make_folder(&folder, name, 0o777)?;
                    open()?
                }
                opened => opened?,
            }
            .into();
        }
        Ok((folder, last))
    }
}

fn metadata(parent: &File, name: &str) -> io::Result<Option<Metadata>> {
    match host::linux::metadata_in(parent, name) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn expect(parent: &File, name: &str, expected: Option<Stamp>) -> io::Result<Option<Metadata>> {
    let found = metadata(parent, name)?;
    if found.as_ref().map(Stamp::of) != expected {
        return Err(ErrorKind::AlreadyExists.into());
    }
    Ok(found)
}

pub(crate) fn open_file(parent: impl AsFd, name: impl Arg) -> io::Result<(File, Metadata)> {
    // It may have become a FIFO since it was listed.
    let file =
        File::from(rustix::fs::openat(parent, name, NO_LINK | OFlags::NONBLOCK, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("no longer a file"));
    }
    Ok((file, metadata))
}

fn make_folder(parent: &File, name: &str, mode: u32) -> io::Result<()> {
    rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(mode & 0o775 | 0o700))?;
    give(parent, name, &parent.metadata()?);
    Ok(())
}

/// What root creates in a user's folder should be that user's. For anyone but root this fails,
/// harmlessly.
fn give(parent: &File, name: &str, owner: &Metadata) {
    let (user, group) = (Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid()));
    let _ = rustix::fs::chownat(parent, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
}
