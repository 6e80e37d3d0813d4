//! The one guard that keeps the operator's credentials out of workspaces, builds, copies and mounts.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use config::logins::names::{self, CredentialKind};
use config::logins::{SecretValues, env_files_in, identity_of, masking};
use config::settings::password_files;
use model::spec::Spec;
use walkdir::WalkDir;

pub(crate) const WHY_WITHHELD: &str =
    "holds your variables or a password, and those never enter a sandbox";
const A_LOGIN: &str = "holds a login, and those never enter a sandbox unasked";
const A_PRIVATE_KEY: &str = "holds a private key, and those never enter a sandbox unasked";
const A_SECRET: &str = "holds the value of a secret, which never enters a sandbox";

/// A larger file is not masked, but withheld.
const MAX_MASKED: u64 = 64 << 20;
const PIECE: u64 = 1 << 20;

pub struct Withheld {
    folder: PathBuf,
    /// Files are known by identity too, since a `.env` may be linked to a file of another name.
    known: HashMap<(u64, u64), CredentialKind>,
    /// What `include` names.
    asked: HashSet<PathBuf>,
    keys: SecretValues,
    max_searched: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum FileVerdict {
    Pass,
    /// Why, as words to follow the file's name.
    Withhold(&'static str),
    /// This goes in the file's place: its text without the logins, or with placeholders for them.
    Masked(Vec<u8>),
}

impl Withheld {
    /// Those of the spec, and the folder's own.
    pub fn new(spec: &Spec, folder: &Path) -> Self {
        let keys = SecretValues::of_stored(spec, &Default::default());
        Self::of(folder, own(folder).chain(of_spec(spec)), keys).asked_for(&spec.include)
    }

    /// The folder's own, and those that `start` would read here.
    pub fn in_folder(folder: &Path) -> Self {
        Self::of(folder, own(folder).chain(own(".".as_ref())), SecretValues::default())
    }

    /// `never` are files of secrets, whatever their names.
    pub fn of(folder: &Path, never: impl IntoIterator<Item = PathBuf>, keys: SecretValues) -> Self {
        let known =
            never.into_iter().filter_map(|path| Some((identity_of(&path)?, CredentialKind::Never)));
        let (folder, asked) = (folder.to_owned(), HashSet::new());
        Self { folder, known: known.collect(), asked, keys, max_searched: u64::MAX }
    }

    /// Lets in the files at exactly these paths, but for a `.env` and the value of a secret.
    pub fn asked_for(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.asked.extend(paths.into_iter().map(|path| self.folder.join(path)));
        self
    }

    pub(crate) fn with_keys(self, keys: SecretValues) -> Self {
        Self { keys, ..self }
    }

    pub(crate) fn searching_up_to(self, max_searched: u64) -> Self {
        Self { max_searched, ..self }
    }

    /// Learns the other names of the credentials at any depth. `enters` is given relative paths.
    pub(crate) fn and_below(self, folder: &Path, enters: impl Fn(&Path) -> bool) -> Self {
        let entries = WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| {
            !entry.file_type().is_dir() || entry.path().strip_prefix(folder).is_ok_and(&enters)
        });
        self.among(entries.flatten().map(walkdir::DirEntry::into_path))
    }

    /// The same for a folder that has been listed already.
    pub fn among(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        for path in paths {
            let kind = self.kind_by_name(&path).filter(|kind| *kind >= CredentialKind::Settings);
            if let Some((kind, identity)) = kind.and_then(|it| Some((it, identity_of(&path)?))) {
                self.known.entry(identity).and_modify(|it| *it = kind.max(*it)).or_insert(kind);
            }
        }
        self
    }

    /// For a single file that is about to be copied as it is.
    pub fn refuse(&self, file: &Path) -> Result<()> {
        ensure!(self.masked(file)?.is_none(), "it {A_LOGIN}");
        Ok(())
    }

    /// What goes in a single file's place, if anything does. It fails for one that is withheld.
    pub fn masked(&self, file: &Path) -> Result<Option<Vec<u8>>> {
        let (real, metadata) = (file.canonicalize()?, fs::metadata(file)?);
        let name = if self.kind_by_name(&real) > self.kind_by_name(file) { &real } else { file };
        match self.judge(name, &metadata)? {
            FileVerdict::Pass => Ok(None),
            FileVerdict::Masked(text) => Ok(Some(text)),
            FileVerdict::Withhold(why) => bail!("it {why}"),
        }
    }

    /// Judges a file, a link or a folder itself.
    pub fn judge(&self, path: &Path, metadata: &Metadata) -> io::Result<FileVerdict> {
        self.judge_by(path, metadata, |at, length| part(&File::open(path)?, at, length))
    }

    /// The same for a file that is open, whose position stays.
    pub(crate) fn judge_open(&self, path: &Path, file: &File) -> io::Result<FileVerdict> {
        self.judge_by(path, &file.metadata()?, |at, length| part(file, at, length))
    }

    /// Whether a file with this path and content would not have gone in as it is.
    pub(crate) fn objects_to(&self, path: &Path, mode: u32, content: &[u8]) -> bool {
        !self.asked.contains(path)
            && (names::is_private_key(mode, content)
                || self.kind_by_name(path).is_some_and(|kind| {
                    kind >= CredentialKind::Whole
                        || self.mask(Some(kind), content) != FileVerdict::Pass
                }))
    }

    fn judge_by(
        &self,
        path: &Path,
        metadata: &Metadata,
        read: impl Fn(u64, u64) -> io::Result<Vec<u8>>,
    ) -> io::Result<FileVerdict> {
        let linked = self.known.get(&(metadata.dev(), metadata.ino())).copied();
        let kind = self.kind_by_name(path).max(linked);
        if kind == Some(CredentialKind::Never) {
            return Ok(FileVerdict::Withhold(WHY_WITHHELD));
        }
        if !metadata.is_file() {
            return Ok(FileVerdict::Pass);
        }
        let is_asked = self.asked.contains(path);
        let (kind, size, mode) = (kind.filter(|_| !is_asked), metadata.len(), metadata.mode());
        if kind == Some(CredentialKind::Whole) || kind.is_some() && size > MAX_MASKED {
            return Ok(FileVerdict::Withhold(A_LOGIN));
        }
        let is_likely = names::may_be_private_key(path, mode, size);
        if !is_asked && (is_likely || names::SSH_KEY_BYTES.contains(&size)) {
            let header = read(0, size.min(names::KEY_HEADER))?;
            if header.starts_with(names::SSH_KEY)
                || is_likely && names::is_private_key(mode, &header)
            {
                return Ok(FileVerdict::Withhold(A_PRIVATE_KEY));
            }
        }
        if kind.is_none() && (self.keys.is_empty() || size > self.max_searched) {
            return Ok(FileVerdict::Pass);
        }
        if size <= MAX_MASKED {
            return Ok(self.mask(kind, &read(0, size)?));
        }
        for at in (0..size).step_by(PIECE as usize) {
            let piece = read(at, (size - at).min(PIECE + self.keys.longest()))?;
            if self.keys.found_in(&piece).next().is_some() {
                return Ok(FileVerdict::Withhold(A_SECRET));
            }
        }
        Ok(FileVerdict::Pass)
    }

    fn mask(&self, kind: Option<CredentialKind>, content: &[u8]) -> FileVerdict {
        let has_a_key = self.keys.found_in(content).next().is_some();
        if has_a_key && (content.contains(&0) || str::from_utf8(content).is_err()) {
            return FileVerdict::Withhold(A_SECRET);
        }
        if kind.is_none() && !has_a_key {
            return FileVerdict::Pass;
        }
        let text = String::from_utf8_lossy(content);
        let Some(keyless) = self.keys.replace_in(&text) else {
            return FileVerdict::Withhold(A_SECRET);
        };
        match kind.map_or(Some(keyless.clone()), |it| masking::mask(it, &keyless, &self.keys)) {
            None => FileVerdict::Withhold(A_LOGIN),
            Some(masked) if masked == text => FileVerdict::Pass,
            Some(masked) => FileVerdict::Masked(masked.into_bytes()),
        }
    }

    /// The folder's own name is part of the path judged, as it may be `.ssh`. Its parents' names
    /// are not.
    fn kind_by_name(&self, path: &Path) -> Option<CredentialKind> {
        let above = self.folder.parent().unwrap_or(&self.folder);
        CredentialKind::of(path.strip_prefix(above).unwrap_or(path))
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

fn part(file: &File, at: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut content = vec![0; length as usize];
    file.read_exact_at(&mut content, at)?;
    Ok(content)
}
