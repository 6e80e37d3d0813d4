//! What a folder's own settings say, for a sandbox that gets the folder but may not have read them.
//!
//! It only finds files to protect. So settings that cannot be read are ignored: no `start` could
//! use them either.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file::SettingsFile;
use super::{FILE_NAMES, Variables};
use crate::variables::HOSTS;
use crate::{hosts, preset};

/// The files from which a later `start` or `agent` in the folder would take hosts and trusted roots.
pub fn granting_files(folder: &Path) -> BTreeSet<PathBuf> {
    let named = settings(folder).flat_map(|(_, file)| file.granting_files(folder));
    let variables = regular_file(folder, ".env").and_then(|path| Variables::with_file(&path).ok());
    let entry = variables.unwrap_or_default().in_file(HOSTS).and_then(|text| text.parse().ok());
    named.chain(hosts::files(&entry, folder)).chain(preset::user_files()).collect()
}

/// The settings files that hold a login for an upstream proxy.
pub fn password_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    settings(folder).filter_map(|(path, file)| file.upstream_proxy?.contains('@').then_some(path))
}

fn settings(folder: &Path) -> impl Iterator<Item = (PathBuf, SettingsFile)> {
    let paths = FILE_NAMES.into_iter().filter_map(|name| regular_file(folder, name));
    paths.filter_map(|path| SettingsFile::read(&path).ok().map(|file| (path, file)))
}

/// Reading a pipe would never end.
fn regular_file(folder: &Path, name: &str) -> Option<PathBuf> {
    Some(folder.join(name)).filter(|path| path.is_file())
}
