//! The operator's files of secrets, which never enter a sandbox.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::settings::password_files;
use crate::spec::Spec;

pub(crate) const WHY_WITHHELD: &str =
    "holds your variables or a password, and those never enter a sandbox";

/// They are known by identity, since a `.env` may be a link to a file of another name.
pub(crate) struct Withheld(HashSet<(u64, u64)>);

impl Withheld {
    /// Those of the spec, and the folder's own.
    pub(crate) fn new(spec: &Spec, folder: &Path) -> Self {
        Self::of(own(folder).chain(of_spec(spec)))
    }

    /// The folder's own, and those that `start` would read here.
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self::of(own(folder).chain(own(".".as_ref())))
    }

    /// Adds what each `.env` at any depth links to. `enters` is given paths relative to `folder`.
    pub(crate) fn and_below(mut self, folder: &Path, enters: impl Fn(&Path) -> bool) -> Self {
        let entries = WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| {
            !entry.file_type().is_dir() || entry.path().strip_prefix(folder).is_ok_and(&enters)
        });
        let paths = entries.flatten().map(walkdir::DirEntry::into_path);
        self.0.extend(Self::of(paths.filter(|path| is_env_file(path))).0);
        self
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

/// The files with secret values that the settings name, or that lie beside them unread.
pub(crate) fn of_spec(spec: &Spec) -> Vec<PathBuf> {
    let credentials = spec.upstream_proxy.iter().flat_map(|proxy| &proxy.credentials_in);
    let named = spec.env_file.iter().chain(&spec.stack_env_files).chain(credentials).cloned();
    let folders: HashSet<_> = spec.policy_files.iter().filter_map(|file| file.parent()).collect();
    named.chain(folders.into_iter().flat_map(env_files_in)).collect()
}

fn own(folder: &Path) -> impl Iterator<Item = PathBuf> {
    password_files(folder).chain(env_files_in(folder))
}

fn env_files_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    // The parent of a bare name is empty, and would not open.
    let entries = fs::read_dir(folder.join(".")).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name()).filter(|name| is_env_file(name.as_ref()));
    names.map(|name| folder.join(name))
}

/// `.env` and its variants such as `.env.local`, but not the templates that projects publish.
pub(crate) fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_template =
        ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end));
    name == ".env" || (name.starts_with(".env.") && !is_template)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn secrets_are_known_under_other_names() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("web")).unwrap();
        for name in ["linked", "hard", "plain", "sandbox.yml"] {
            fs::write(path(name), "").unwrap();
        }
        fs::write(path("sandbox.yaml"), "upstream_proxy: http://a:b@example.com:1").unwrap();
        symlink("../linked", path("web/.env")).unwrap();
        fs::hard_link(path("hard"), path(".env.local")).unwrap();
        let withheld = Withheld::in_folder(folder.path()).and_below(folder.path(), |_| true);
        let held = ["linked", "hard", "sandbox.yaml", "plain", "sandbox.yml"]
            .map(|name| withheld.holds(&fs::metadata(path(name)).unwrap()));
        assert_eq!(held, [true, true, true, false, false]);
    }
}
