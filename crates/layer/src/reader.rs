//! Looks at an image's files. None of its code runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use model::Owner;
use model::spec::MountPath;
use tarball::TarEntry;
use wire::survey::Survey;

const MAX_RUN_FOLDERS: usize = 16;
/// Each costs a download of all that would have fitted.
const MAX_OVERSIZED: usize = 4;
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// How a back end reads an image.
#[async_trait]
pub trait ImageFiles: Sync {
    /// What is at `path`, without following a link at its end.
    async fn stat(&self, path: &Path) -> Result<Option<PathKind>>;

    /// `path` as a tar stream whose entries start with its last part. `None` if that is longer than
    /// `most` bytes.
    async fn save(&self, path: &Path, most: u64) -> Result<Option<File>>;

    async fn survey(&self, request: SurveyRequest<'_>) -> Result<Survey>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathKind {
    Folder {
        mode: u32,
    },
    /// `target` is absolute and holds no further link.
    Link {
        target: String,
    },
    File {
        size: u64,
    },
}

pub struct SurveyRequest<'a> {
    pub user: Owner,
    pub for_root: bool,
    /// The image's `VOLUME`s, which are left out.
    pub volumes: &'a BTreeSet<MountPath>,
    /// The real path of `/etc`.
    pub etc: &'a Path,
}

pub(crate) struct ImageReader<'a> {
    files: &'a dyn ImageFiles,
    /// Each look costs Docker's engine a mount.
    seen: BTreeMap<PathBuf, Option<PathKind>>,
    /// Tar streams that need not be asked for again.
    fetched: BTreeMap<PathBuf, File>,
    oversized: usize,
}

impl<'a> ImageReader<'a> {
    pub(crate) fn new(files: &'a dyn ImageFiles) -> Self {
        Self { files, seen: BTreeMap::new(), fetched: BTreeMap::new(), oversized: 0 }
    }

    pub(crate) async fn stat(&mut self, path: &Path) -> Result<Option<PathKind>> {
        let parent = path.parent().and_then(|parent| self.seen.get(parent));
        if matches!(parent, Some(None | Some(PathKind::File { .. }))) {
            self.seen.insert(path.to_owned(), None);
        }
        if !self.seen.contains_key(path) {
            let kind = self.files.stat(path).await?;
            self.seen.insert(path.to_owned(), kind);
        }
        Ok(self.seen[path].clone())
    }

    pub(crate) async fn is_folder(&mut self, path: &MountPath) -> Result<bool> {
        Ok(matches!(self.stat(Path::new(path.as_str())).await?, Some(PathKind::Folder { .. })))
    }

    /// Gets ready to [`walk`](Self::walk) it and returns its size, unless that is over `most` bytes.
    pub(crate) async fn fetch(&mut self, path: &MountPath, most: u64) -> Result<Option<u64>> {
        if self.oversized == MAX_OVERSIZED {
            return Ok(None);
        }
        let Some(file) = self.files.save(Path::new(path.as_str()), most).await? else {
            self.oversized += 1;
            return Ok(None);
        };
        let bytes = file.metadata()?.len();
        self.fetched.insert(path.as_str().into(), file);
        Ok(Some(bytes))
    }

    /// The entries' paths begin with the last part of `path`.
    pub(crate) async fn walk(
        &self,
        path: &Path,
        mut visit: impl FnMut(TarEntry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let mut file = match self.fetched.get(path) {
            Some(fetched) => fetched.try_clone()?,
            None => self.files.save(path, u64::MAX).await?.context("it is too large")?,
        };
        file.rewind()?;
        tarball::walk(BufReader::new(file), |entry, content| visit(entry, content).map(|()| true))
    }

    /// `volumes` are the image's `VOLUME`s.
    pub(crate) async fn survey(
        &mut self,
        user: Owner,
        for_root: bool,
        volumes: &BTreeSet<MountPath>,
    ) -> Result<Survey> {
        let etc = &self.resolve("/etc").await?;
        let surveyed = self.files.survey(SurveyRequest { user, for_root, volumes, etc }).await;
        surveyed.context("cannot survey its files")
    }

    /// `path` with every link in it followed.
    pub(crate) async fn resolve(&mut self, path: &str) -> Result<PathBuf> {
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

    /// A file's text, which is empty if it is missing.
    pub(crate) async fn text(&mut self, path: &str) -> Result<String> {
        let real = self.resolve(path).await?;
        let mut content = Vec::new();
        if let Some(PathKind::File { size }) = self.stat(&real).await? {
            ensure!(size <= MAX_TEXT_BYTES, "{path} is larger than 256 MiB");
            self.walk(&real, |_, file| Ok(file.read_to_end(&mut content).map(drop)?)).await?;
        }
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    pub(crate) async fn run_folders(&mut self) -> Result<BTreeSet<MountPath>> {
        let mut folders = BTreeSet::new();
        if let Some(PathKind::Folder { .. }) = self.stat(Path::new("/run")).await? {
            let visit = |entry: TarEntry, _: &mut dyn Read| {
                let path = Path::new("/").join(entry.path);
                if entry.kind.is_dir() && path.parent() == Some(Path::new("/run")) {
                    folders.extend(path.to_string_lossy().parse::<MountPath>());
                }
                Ok(())
            };
            self.walk(Path::new("/run"), visit).await?;
        }
        Ok(folders.into_iter().take(MAX_RUN_FOLDERS).collect())
    }
}
