//! Looks at an image's files through a container that is never started.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use model::spec::MountPath;
use tarball::TarEntry;

use crate::engine::{Engine, PathKind};

const MAX_RUN_FOLDERS: usize = 16;

pub(super) struct ImageReader<'a> {
    pub(super) engine: &'a Engine,
    pub(super) container: &'a str,
    /// Each look costs the engine a mount.
    pub(super) seen: BTreeMap<PathBuf, Option<PathKind>>,
}

impl ImageReader<'_> {
    pub(super) async fn stat(&mut self, path: &Path) -> Result<Option<PathKind>> {
        let parent = path.parent().and_then(|parent| self.seen.get(parent));
        if matches!(parent, Some(None | Some(PathKind::File { .. }))) {
            self.seen.insert(path.to_owned(), None);
        }
        if !self.seen.contains_key(path) {
            let kind = self.engine.stat(self.container, &path.to_string_lossy()).await?;
            self.seen.insert(path.to_owned(), kind);
        }
        Ok(self.seen[path].clone())
    }

    /// `path` with every link in it followed.
    pub(super) async fn resolve(&mut self, path: &str) -> Result<PathBuf> {
        let mut real = PathBuf::from("/");
        for part in path.split('/').filter(|part| !part.is_empty()) {
            real.push(part);
            if let Some(PathKind::Link { target }) = self.stat(&real).await? {
                // The engine's JSON has this for any byte that is not UTF-8, and so another path.
                ensure!(
                    !target.contains(char::REPLACEMENT_CHARACTER),
                    "its {path} leads through a link that is not UTF-8"
                );
                real = target.into();
            }
        }
        Ok(real)
    }

    /// A file's real path and its text, which is empty if it is missing.
    pub(super) async fn text(&mut self, path: &str) -> Result<(PathBuf, String)> {
        let real = self.resolve(path).await?;
        let content = self.engine.read_file(self.container, &real.to_string_lossy()).await?;
        Ok((real, String::from_utf8_lossy(&content.unwrap_or_default()).into_owned()))
    }

    pub(super) async fn run_folders(&mut self) -> Result<BTreeSet<MountPath>> {
        let mut folders = BTreeSet::new();
        if let Some(PathKind::Folder { .. }) = self.stat(Path::new("/run")).await? {
            let visit = |entry: TarEntry, _: &mut dyn Read| {
                let path = Path::new("/").join(entry.path);
                if entry.kind.is_dir() && path.parent() == Some(Path::new("/run")) {
                    folders.extend(path.to_string_lossy().parse::<MountPath>());
                }
                Ok(())
            };
            self.engine.walk(self.container, "/run", visit).await?;
        }
        Ok(folders.into_iter().take(MAX_RUN_FOLDERS).collect())
    }
}
