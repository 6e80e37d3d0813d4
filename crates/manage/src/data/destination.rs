//! Where an export goes. A file appears under its name only when it is whole.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use report::Hint;
use tempfile::TempPath;

use super::archive;

pub(super) enum Destination {
    /// Stdout, a pipe or a device.
    Stream,
    File {
        partial: TempPath,
        path: PathBuf,
    },
}

impl Destination {
    pub(super) fn open(path: &Path) -> Result<(Self, File)> {
        let opened =
            Self::try_open(path).with_context(|| format!("cannot write {}", path.display()));
        let (destination, file) = opened?;
        ensure!(!file.is_terminal(), "an archive is not written to a terminal; name a file");
        Ok((destination, file))
    }

    pub(super) fn keep(self) -> Result<()> {
        if let Self::File { partial, path } = self {
            File::open(&partial)?.sync_all()?;
            partial.persist(path)?;
        }
        Ok(())
    }

    fn try_open(path: &Path) -> Result<(Self, File)> {
        if path == Path::new("-") {
            return Ok((Self::Stream, io::stdout().as_fd().try_clone_to_owned()?.into()));
        }
        if path.exists() && !path.is_file() {
            return Ok((Self::Stream, File::options().write(true).open(path)?));
        }
        // Through a link, it is the file that is replaced and not the link.
        let path = if path.exists() { path.canonicalize()? } else { std::path::absolute(path)? };
        let partial = path.with_added_extension("partial");
        ensure_replaceable(&path)?;
        if ensure_replaceable(&partial)? {
            fs::remove_file(&partial)?;
        }
        let file = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
        Ok((Self::File { partial: TempPath::try_from_path(partial)?, path }, file))
    }
}

/// Returns whether there is something to replace.
fn ensure_replaceable(path: &Path) -> Result<bool> {
    let Ok(found) = fs::metadata(path) else { return Ok(false) };
    if found.len() > 0 && !archive::is_archive(File::open(path)?) {
        let error = anyhow!("{} exists, and is not an earlier export", path.display());
        return Err(error.hint("choose another file, or delete that one"));
    }
    Ok(true)
}
