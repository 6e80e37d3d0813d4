//! A file on its way into the host's folder. It has no name there until it is whole, so even KILL
//! leaves nothing behind.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use host::linux::{give_name, nameless_file};
use host::random;
use rustix::fs::{AtFlags, renameat, unlinkat};
use session_protocol::Staged;

pub(crate) enum PendingFile<'a> {
    Nameless {
        file: File,
        folder: &'a File,
    },
    /// On a disk that has no nameless files, such as NFS. The next transfer removes one that stays.
    Named(Staged<'a>),
}

impl<'a> PendingFile<'a> {
    /// The umask applies to `mode`.
    pub(crate) fn create(folder: &'a File, mode: u32) -> io::Result<Self> {
        match nameless_file(folder, mode) {
            Ok(file) => Ok(Self::Nameless { file, folder }),
            Err(_) => Staged::create(folder.as_fd(), mode).map(Self::Named),
        }
    }

    pub(crate) fn file(&self) -> &File {
        match self {
            Self::Nameless { file, .. } | Self::Named(Staged { file, .. }) => file,
        }
    }

    /// Takes a name that nothing has.
    pub(crate) fn add(self, name: &str) -> io::Result<()> {
        match self {
            // It fails if something has taken the name since the last look.
            Self::Nameless { file, folder } => give_name(&file, folder, name),
            Self::Named(staged) => staged.commit(name.as_ref()),
        }
    }

    /// `rename` needs a source with a name, so the file first gets a temporary one: in `scratch` if
    /// that is on the same disk, where a kill leaves nothing in the workspace.
    pub(crate) fn replace(self, name: &str, scratch: Option<&File>) -> io::Result<()> {
        let (file, folder) = match self {
            Self::Nameless { file, folder } => (file, folder),
            Self::Named(staged) => return staged.commit(name.as_ref()),
        };
        let temporary = format!(".paddock-{}{}", random::suffix(), random::suffix());
        let from = match scratch.filter(|scratch| give_name(&file, scratch, &temporary).is_ok()) {
            Some(scratch) => scratch,
            None => give_name(&file, folder, &temporary).map(|()| folder)?,
        };
        let renamed = renameat(from, &temporary, folder, name);
        Ok(renamed.inspect_err(|_| _ = unlinkat(from, &temporary, AtFlags::empty()))?)
    }
}
