//! Describing files and folders.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use session_protocol::{At, Entry, EntryKind, Failure, describe};

use super::FileJob;

pub fn stat(path: &Path) -> Result<Entry, Failure> {
    let name = path.file_name().map_or(path, Path::new);
    Ok(describe(path, name, &fs::metadata(path).at(path)?))
}

pub fn list(job: &mut FileJob) -> Result<(), Failure> {
    let itself = stat(job.path)?;
    if itself.kind != EntryKind::Directory {
        return job.emit(&itself);
    }
    let mut entries = children(job.path, "".as_ref()).at(job.path)?;
    entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    entries.iter().try_for_each(|entry| job.emit(entry))
}

/// A client would take a silent gap for deletions. So a folder that cannot be read is an error,
/// unless its own entry shows by its mode that it is closed.
pub fn tree(job: &mut FileJob) -> Result<(), Failure> {
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        let path = job.path.join(&folder);
        let entries = match children(&path, folder.as_ref()) {
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_empty() => continue,
            entries => entries.at(path)?,
        };
        for entry in entries {
            job.emit(&entry)?;
            if entry.kind == EntryKind::Directory && entry.mode & 0o500 == 0o500 {
                folders.push(entry.path);
            }
        }
    }
    Ok(())
}

fn children(folder: &Path, prefix: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for child in fs::read_dir(folder)? {
        let child = child?;
        match child.metadata() {
            Ok(it) => entries.push(describe(&child.path(), &prefix.join(child.file_name()), &it)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}
