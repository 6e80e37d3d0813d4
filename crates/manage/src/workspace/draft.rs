//! A file on its way into the host's folder. It has no name there until it is whole, so even KILL
//! leaves nothing behind.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, openat, renameat, unlinkat};
use session_protocol::Staged;

use crate::random;

pub(super) enum Draft<'a> {
    Nameless {
        file: File,
        folder: &'a File,
    },
    /// On a disk that has no nameless files, such as NFS. The next transfer removes one that stays.
    Named(Staged<'a>),
}

impl<'a> Draft<'a> {
    /// The umask applies to `mode`.
    pub(super) fn create(folder: &'a File, mode: u32) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        match openat(folder, ".", flags, Mode::from_raw_mode(mode)) {
            Ok(file) => Ok(Self::Nameless { file: file.into(), folder }),
            Err(_) => Staged::create(folder.as_fd(), mode).map(Self::Named),
        }
    }

    pub(super) fn file(&self) -> &File {
        match self {
            Self::Nameless { file, .. } | Self::Named(Staged { file, .. }) => file,
        }
    }

    /// Takes a name that nothing has.
    pub(super) fn add(self, name: &str) -> io::Result<()> {
        match self {
            // It fails if something has taken the name since the last look.
            Self::Nameless { file, folder } => link(&file, folder, name),
            Self::Named(staged) => staged.commit(name.as_ref()),
        }
    }

    /// Only a file with a name can replace another. It has that name in `aside`, if that is on the
    /// same disk.
    pub(super) fn replace(self, name: &str, aside: Option<&File>) -> io::Result<()> {
        let (file, folder) = match self {
            Self::Nameless { file, folder } => (file, folder),
            Self::Named(staged) => return staged.commit(name.as_ref()),
        };
        let passing = format!(".paddock-{}{}", random::suffix(), random::suffix());
        let from = match aside.filter(|aside| link(&file, aside, &passing).is_ok()) {
            Some(aside) => aside,
            None => link(&file, folder, &passing).map(|()| folder)?,
        };
        let renamed = renameat(from, &passing, folder, name);
        Ok(renamed.inspect_err(|_| _ = unlinkat(from, &passing, AtFlags::empty()))?)
    }
}

fn link(file: &File, folder: &File, name: &str) -> io::Result<()> {
    let itself = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, itself, folder, name, AtFlags::SYMLINK_FOLLOW)?)
}
