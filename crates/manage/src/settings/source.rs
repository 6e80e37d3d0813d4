//! Where an instance's settings come from. It is stored, so that a later start asks the same places.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::overrides::{Change, Overrides, is_lasting};
use super::version_1::Unsorted;
use super::{FILE_NAMES, Request, Variables, from_variables};
use crate::error::Hint;
use crate::ui;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(super) base: Base,
    /// Where its `.env` is, or would be.
    pub(super) env_file: Option<PathBuf>,
    pub(super) flags: Overrides,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unsorted: Option<Unsorted>,
}

/// What the `.env` and the flags are applied to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Base {
    Defaults,
    File(PathBuf),
    /// The settings that it last had, such as those of an import.
    #[default]
    Stored,
}

impl Source {
    /// For a new instance: the current folder's files, unless the request names others or none.
    pub(super) fn new(request: &Request) -> Result<Self> {
        let mut source = Self { base: Base::Defaults, ..Self::default() };
        if request.flags.file.is_none() && !request.no_config {
            source.env_file = Some(path::absolute(".env")?);
            source.base = find_file(&path::absolute(".")?)?.map_or(Base::Defaults, Base::File);
        }
        Ok(source)
    }

    /// `-f` changes the file, and a flag or an exported variable changes that one setting.
    pub(super) fn adjust(&mut self, request: &Request) -> Result<()> {
        if let Some(file) = &request.flags.file {
            let file = path::absolute(file)?;
            (self.env_file, self.base) = (Some(file.with_file_name(".env")), Base::File(file));
        }
        for (change, flag) in request.changes()? {
            let exported = from_variables::exported(&change.key());
            self.flags.set(change, flag, exported);
        }
        Ok(())
    }

    /// A file that cannot be read again is not remembered, so what it said holds.
    pub(super) fn forget_fleeting_file(&mut self) {
        if matches!(&self.base, Base::File(file) if file.exists() && !is_lasting(file)) {
            (self.base, self.env_file) = (Base::Stored, None);
        }
    }

    /// The source of a copy, which cannot have the original's port.
    pub(crate) fn free_port(&mut self) {
        let exported = from_variables::exported("port");
        self.flags.set(Change::Port(None), "manage fork", exported);
    }

    pub(crate) fn variables(&self) -> Result<Variables> {
        self.env_file.as_deref().map_or_else(|| Ok(Variables::default()), Variables::with_file)
    }

    /// The file, or with none the folder of the `.env`, if that is not there any more.
    pub(super) fn lost(&self) -> Option<&Path> {
        let needed = match &self.base {
            Base::File(file) => Some(file.as_path()),
            Base::Defaults => self.env_file.as_deref().and_then(Path::parent),
            Base::Stored => None,
        };
        needed.filter(|path| matches!(path.try_exists(), Ok(false)))
    }

    /// A settings file in the current folder, other than its own.
    pub(super) fn passed_over(&self) -> Option<&'static str> {
        let own = match &self.base {
            Base::File(file) => file.canonicalize().ok(),
            _ => None,
        };
        let here = FILE_NAMES.into_iter().find(|name| Path::new(name).exists())?;
        (Path::new(here).canonicalize().ok() != own).then_some(here)
    }
}

/// A name that is nearly right is an error, or the demo would start in place of the app.
pub(super) fn find_file(folder: &Path) -> Result<Option<PathBuf>> {
    let mut found = FILE_NAMES.into_iter().filter(|name| folder.join(name).exists());
    if let Some(name) = found.next() {
        found.for_each(|other| ui::warn(format!("{other} is not read, since {name} is")));
        return Ok(Some(folder.join(name)));
    }
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
    for name in names.filter_map(|name| name.into_string().ok()) {
        let folded = name.to_ascii_lowercase();
        if FILE_NAMES.contains(&folded.trim().trim_end_matches(".txt")) {
            return Err(anyhow!("{name:?} is not read under that name")
                .hint("rename it to sandbox.yaml, or give it with -f; --no-config reads no file"));
        }
    }
    Ok(None)
}
