//! Copies a host folder into a tar archive, less the credentials that the guard withholds.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::Owner;
use model::spec::Spec;
use report::events;
use session_protocol::archive::append_symlink;
use tar::EntryType;
use tarball::Archive;

use crate::withheld::{Verdict, Withheld};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inclusion {
    Include,
    Exclude,
    /// Look at what it holds, and leave it out unless some of that goes in.
    Enter,
}

/// Adds what `folder` holds under `prefix`. Links are stored, never followed. `choose` is given
/// each path relative to `folder`.
pub fn pack(
    archive: &mut Archive,
    folder: &Path,
    prefix: &Path,
    owner: Owner,
    spec: &Spec,
    choose: impl Fn(&Path) -> Inclusion,
) -> Result<()> {
    let withheld =
        Withheld::new(spec, folder).and_below(folder, |it| choose(it) != Inclusion::Exclude);
    // Each folder to read, with those above it that go in only if something in them does.
    let mut pending = vec![(PathBuf::new(), Vec::<(PathBuf, fs::Metadata)>::new())];
    let mut added = HashSet::new();
    while let Some((parent, unsent)) = pending.pop() {
        let unreadable = |path: &Path| format!("cannot read {}", folder.join(path).display());
        let entries =
            fs::read_dir(folder.join(&parent)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let is_excluded = unsent.last().is_some_and(|(path, _)| *path == parent);
        let mut entries = match entries {
            Err(error) if is_excluded && error.kind() == io::ErrorKind::PermissionDenied => {
                continue;
            }
            entries => entries.with_context(|| unreadable(&parent))?,
        };
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let (path, source) = (parent.join(entry.file_name()), entry.path());
            let choice = choose(&path);
            if choice == Inclusion::Exclude {
                continue;
            }
            let metadata = entry.metadata().with_context(|| unreadable(&path))?;
            if choice == Inclusion::Enter && !metadata.is_dir() {
                continue;
            }
            let content = match withheld
                .judge(&source, &metadata)
                .with_context(|| unreadable(&path))?
            {
                Verdict::Pass => None,
                Verdict::Withhold(why) => {
                    events::note(format!("note: {} is left out: it {why}", source.display()));
                    continue;
                }
                Verdict::Masked(content) => {
                    events::note(format!("note: {} goes in without its logins", source.display()));
                    Some(content)
                }
            };
            if choice == Inclusion::Enter {
                pending.push((path.clone(), [&unsent[..], &[(path, metadata)]].concat()));
                continue;
            }
            for (above, metadata) in unsent.iter().filter(|(above, _)| added.insert(above.clone()))
            {
                append(archive, &folder.join(above), metadata, None, &prefix.join(above), owner)?;
            }
            append(archive, &source, &metadata, content, &prefix.join(&path), owner)
                .with_context(|| unreadable(&path))?;
            pending.extend(metadata.is_dir().then(|| (path, Vec::new())));
        }
    }
    Ok(())
}

fn append(
    archive: &mut Archive,
    source: &Path,
    metadata: &fs::Metadata,
    content: Option<Vec<u8>>,
    name: &Path,
    owner: Owner,
) -> io::Result<()> {
    let mut header = tarball::header(owner, EntryType::Regular, metadata.mode() & 0o777);
    header.set_mtime(metadata.mtime().max(0).unsigned_abs());
    if let Some(content) = content {
        header.set_size(content.len() as u64);
        archive.0.append_data(&mut header, name, &content[..])
    } else if metadata.is_file() {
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
