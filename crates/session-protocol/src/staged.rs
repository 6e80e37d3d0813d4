//! Atomic replacement of a file.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};

/// A new file under a temporary name. Dropped before [`commit`](Self::commit), it leaves no trace.
pub struct Staged<'a> {
    pub file: File,
    folder: BorrowedFd<'a>,
    name: Option<String>,
}

impl<'a> Staged<'a> {
    /// The umask applies to `mode`.
    pub fn create(folder: BorrowedFd<'a>, mode: u32) -> io::Result<Self> {
        let name = format!(".paddock-{:016x}", RandomState::new().hash_one(()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(folder, &name, flags, Mode::from_raw_mode(mode))?.into();
        Ok(Self { file, folder, name: Some(name) })
    }

    /// Takes the place of whatever has this name, without following it if it is a link.
    pub fn commit(mut self, name: &OsStr) -> io::Result<()> {
        if let Some(temporary) = &self.name {
            renameat(self.folder, temporary, self.folder, name)?;
        }
        self.name = None;
        Ok(())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(temporary) = &self.name {
            let _ = unlinkat(self.folder, temporary, AtFlags::empty());
        }
    }
}
