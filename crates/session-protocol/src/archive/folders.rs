//! Walks below a root by descriptors, a name at a time, so that no link can lead it out.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

#[derive(Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub modified: SystemTime,
}

impl Attributes {
    pub fn apply(self, file: &File) -> io::Result<()> {
        file.set_modified(self.modified)?;
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// The open folders from the root down to the one last entered.
pub struct Folders {
    root: File,
    below: Vec<OpenFolder>,
}

struct OpenFolder {
    name: OsString,
    file: File,
    on_leaving: Option<Attributes>,
}

impl Folders {
    pub fn new(root: File) -> Self {
        Self { root, below: Vec::new() }
    }

    /// Creates what is missing on the way.
    pub fn enter(&mut self, names: &[&OsStr]) -> io::Result<BorrowedFd<'_>> {
        let shared =
            self.below.iter().zip(names).take_while(|(it, name)| it.name == **name).count();
        for folder in self.below.drain(shared..).rev() {
            if let Some(attributes) = folder.on_leaving {
                attributes.apply(&folder.file)?;
            }
        }
        for name in &names[shared..] {
            match mkdirat(self.current(), *name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            let file = open_folder(self.current(), name)?;
            self.below.push(OpenFolder { name: name.into(), file, on_leaving: None });
        }
        Ok(self.current().as_fd())
    }

    /// Gives the folder last entered its attributes when it is left: until then it must stay
    /// writable, and each new entry would change its time.
    pub fn describe(&mut self, attributes: Attributes) -> io::Result<()> {
        let Some(folder) = self.below.last_mut() else { return Ok(()) };
        match folder.file.set_permissions(Permissions::from_mode(attributes.mode | 0o700)) {
            Ok(()) => folder.on_leaving = Some(attributes),
            // Somebody else's folder, such as a mount point, keeps its own.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Opens an existing folder, without leaving the current one.
    pub fn look_up(&self, names: &[&OsStr]) -> io::Result<File> {
        names.iter().try_fold(self.root.try_clone()?, |folder, name| open_folder(&folder, name))
    }

    /// Leaves every folder and returns the root.
    pub fn finish(mut self) -> io::Result<File> {
        self.enter(&[])?;
        Ok(self.root)
    }

    fn current(&self) -> &File {
        self.below.last().map_or(&self.root, |folder| &folder.file)
    }
}

fn open_folder(parent: &File, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}
