//! Copies a host folder into a tar archive. No `.env` is ever part of it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use session_protocol::archive::append_symlink;
use tar::EntryType;

use crate::owner::Owner;
use crate::secret_files::{Withheld, is_env_file};
use crate::spec::Spec;
use crate::tarball::Archive;
use crate::ui;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice {
    Include,
    Exclude,
    /// Leave out the entry itself, but look at what it holds.
    Enter,
}

/// Adds what `folder` holds under `prefix`. Links are stored, never followed. `choose` is given
/// each path relative to `folder`.
pub(crate) fn pack(
    archive: &mut Archive,
    folder: &Path,
    prefix: &Path,
    owner: Owner,
    spec: &Spec,
    choose: impl Fn(&Path) -> Choice,
) -> Result<()> {
    let withheld =
        Withheld::new(spec, folder).and_below(folder, |it| choose(it) != Choice::Exclude);
    let mut pending = vec![PathBuf::new()];
    while let Some(parent) = pending.pop() {
        let unreadable = |path: &Path| format!("cannot read {}", folder.join(path).display());
        let entries =
            fs::read_dir(folder.join(&parent)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.with_context(|| unreadable(&parent))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = parent.join(entry.file_name());
            let choice = choose(&path);
            if choice == Choice::Exclude {
                continue;
            }
            if is_env_file(&path) {
                ui::note(format!("note: {} is left out", entry.path().display()));
                continue;
            }
            let metadata = entry.metadata().with_context(|| unreadable(&path))?;
            if choice == Choice::Include && !withheld.holds(&metadata) {
                append(archive, &entry.path(), &metadata, &prefix.join(&path), owner)
                    .with_context(|| unreadable(&path))?;
            }
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
    Ok(())
}

fn append(
    archive: &mut Archive,
    source: &Path,
    metadata: &fs::Metadata,
    name: &Path,
    owner: Owner,
) -> io::Result<()> {
    let mut header = owner.header(EntryType::Regular, metadata.mode() & 0o777);
    header.set_mtime(metadata.mtime().max(0).unsigned_abs());
    if metadata.is_file() {
        header.set_size(metadata.len());
        // A file that changes meanwhile must still fill exactly the size in its header.
        let content = io::Read::chain(File::open(source)?, io::repeat(0));
        archive.0.append_data(&mut header, name, io::Read::take(content, metadata.len()))
    } else if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        // Its owner must be able to remove the copy.
        header.set_mode(metadata.mode() & 0o777 | 0o700);
        archive.0.append_data(&mut header, name, io::empty())
    } else if metadata.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        append_symlink(&mut archive.0, header, name, &fs::read_link(source)?)
    } else {
        Ok(())
    }
}
