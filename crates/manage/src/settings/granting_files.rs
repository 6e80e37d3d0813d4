//! The files from which a later `start` in a folder would take hosts and trusted roots.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file::File;
use super::overrides::HOSTS;
use super::{FILE_NAMES, Variables};
use crate::spec::hosts;

/// Nothing is granted by this, and settings that cannot be read would not start either.
pub(crate) fn granting_files(folder: &Path) -> BTreeSet<PathBuf> {
    // A pipe would never end.
    let file = |name: &str| Some(folder.join(name)).filter(|path| path.is_file());
    let files = FILE_NAMES.into_iter().filter_map(file).flat_map(|path| File::read(&path));
    let mut named: BTreeSet<_> = files.flat_map(|file| file.granting_files(folder)).collect();
    let variables =
        file(".env").and_then(|path| Variables::with_file(&path).ok()).unwrap_or_default();
    let entry = variables.in_file(HOSTS).and_then(|text| text.parse().ok());
    named.extend(hosts::files(&entry, folder));
    named
}
