//! The operator's files of secrets, which never enter a sandbox.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::spec::Spec;

pub(crate) const WHY_WITHHELD: &str =
    "holds your variables or a password, and those never enter a sandbox";

/// They are known by identity, since a `.env` may be a link to a file of another name.
pub(crate) struct Withheld(Vec<(u64, u64)>);

impl Withheld {
    /// Those of the spec, and the `.env` in `folder`.
    pub(crate) fn new(spec: &Spec, folder: &Path) -> Self {
        Self::of(spec.secret_files().into_iter().chain([folder.join(".env")]))
    }

    /// The `.env` in `folder`, and the one that `start` would read here.
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self::of([folder.join(".env"), ".env".into()])
    }

    /// For a single file that is about to be copied.
    pub(crate) fn refuse(&self, file: &Path) -> Result<()> {
        let has_the_name = is_env_file(file) || is_env_file(&file.canonicalize()?);
        ensure!(!has_the_name && !self.holds(&fs::metadata(file)?), "it {WHY_WITHHELD}");
        Ok(())
    }

    pub(crate) fn holds(&self, file: &fs::Metadata) -> bool {
        self.0.contains(&(file.dev(), file.ino()))
    }

    pub(crate) fn holds_entry(&self, entry: &fs::DirEntry) -> bool {
        !self.0.is_empty() && entry.metadata().is_ok_and(|found| self.holds(&found))
    }

    fn of(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let files = files.into_iter().flat_map(fs::metadata).filter(|found| !found.is_dir());
        Self(files.map(|found| (found.dev(), found.ino())).collect())
    }
}

/// `.env` and its variants such as `.env.local`, but not the templates that projects publish.
pub(crate) fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_template =
        ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end));
    name == ".env" || (name.starts_with(".env.") && !is_template)
}
