//! The operator's files of secrets, which never enter a sandbox.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::spec::Spec;

/// They are known by identity, since a `.env` may be a link to a file of another name.
pub(crate) struct Withheld(Vec<(u64, u64)>);

impl Withheld {
    /// Those of the spec, and the `.env` in `folder`.
    pub(crate) fn new(spec: &Spec, folder: &Path) -> Self {
        let files = spec.secret_files().into_iter().chain([folder.join(".env")]);
        Self(files.flat_map(fs::metadata).map(|found| (found.dev(), found.ino())).collect())
    }

    /// For a single file that is about to be copied.
    pub(crate) fn refuse(&self, file: &Path) -> Result<()> {
        let is_withheld = is_env_file(&file.canonicalize()?) || self.holds(&fs::metadata(file)?);
        ensure!(
            !is_withheld,
            "it holds your variables or a password, and those never enter a sandbox"
        );
        Ok(())
    }

    pub(crate) fn holds(&self, file: &fs::Metadata) -> bool {
        self.0.contains(&(file.dev(), file.ino()))
    }
}

/// `.env` and its variants such as `.env.local`, but not the templates that projects publish.
pub(crate) fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_template =
        ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end));
    name == ".env" || (name.starts_with(".env.") && !is_template)
}
