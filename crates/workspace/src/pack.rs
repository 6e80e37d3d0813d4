//! Copies a host folder into a tar archive, less the credentials that the guard withholds.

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
use walkdir::WalkDir;

use crate::guard::withheld::{FileVerdict, Withheld};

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
    let unreadable = |source: &Path| format!("cannot read {}", source.display());
    // The entered folders above the current entry, which go in only if something in them does.
    let mut unsent: Vec<(PathBuf, fs::Metadata)> = Vec::new();
    // With a slash at its end, a `folder` that is a file is an error and not an empty walk.
    let mut entries = WalkDir::new(folder.join("")).min_depth(1).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let source = error.path().unwrap_or(folder).to_owned();
                let error = error.into_io_error().unwrap_or(io::ErrorKind::Other.into());
                let is_excluded = unsent.last().is_some_and(|(it, _)| folder.join(it) == source);
                if is_excluded && error.kind() == io::ErrorKind::PermissionDenied {
                    continue;
                }
                return Err(error).context(unreadable(&source));
            }
        };
        let (source, path) = (entry.path(), entry.path().strip_prefix(folder)?);
        let mut skip_children = || {
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        };
        unsent.retain(|(above, _)| path.starts_with(above));
        let inclusion = choose(path);
        if inclusion == Inclusion::Exclude {
            skip_children();
            continue;
        }
        let metadata = fs::symlink_metadata(source).with_context(|| unreadable(source))?;
        if inclusion == Inclusion::Enter && !metadata.is_dir() {
            skip_children();
            continue;
        }
        let content = match withheld.judge(source, &metadata).with_context(|| unreadable(source))? {
            FileVerdict::Pass => None,
            FileVerdict::Withhold(why) => {
                events::note(format!("note: {} is left out: it {why}", source.display()));
                skip_children();
                continue;
            }
            FileVerdict::Masked(content) => {
                events::note(format!("note: {} goes in without its logins", source.display()));
                Some(content)
            }
        };
        if inclusion == Inclusion::Enter {
            unsent.push((path.to_owned(), metadata));
            continue;
        }
        for (above, metadata) in unsent.drain(..) {
            append(archive, &folder.join(&above), &metadata, None, &prefix.join(&above), owner)?;
        }
        append(archive, source, &metadata, content, &prefix.join(path), owner)
            .with_context(|| unreadable(source))?;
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
