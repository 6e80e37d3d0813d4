//! The operator's variables: the environment, then `.env`.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use wire::Secret;

use super::dotenv;
use crate::error::Hint;
use crate::interpolate::{self, Required, Unset};
use crate::spec::{Spec, VariableName};
use crate::{text_file, ui};

/// Values are only ever looked up by name, so nothing in `.env` acts unless a setting names it.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    file: Option<PathBuf>,
    entries: BTreeMap<String, dotenv::Entry>,
}

pub(crate) struct Found {
    pub(crate) value: Secret,
    /// `the environment`, or a file and line.
    pub(crate) origin: String,
}

impl Variables {
    /// Where there is no such file, the environment stands alone. `.env` may be a virtualenv.
    pub(crate) fn with_file(path: &Path) -> Result<Self> {
        if !path.exists() || path.is_dir() {
            return Ok(Self::default());
        }
        let entries = dotenv::parse(&text_file::read(path)?, &|name| env::var(name).ok())
            .map_err(|error| anyhow!("{}:{error}", path.display()))?;
        Ok(Self { file: Some(path.to_owned()), entries })
    }

    /// An instance keeps taking its values from the `.env` that it was started with. If it had
    /// none, it takes none that lies apart from its settings: that may be another project's.
    pub(crate) fn or_those_of(self, stored: &Spec) -> Result<Self> {
        if let Some(file) = stored.env_file.as_deref().filter(|file| file.exists()) {
            return Self::with_file(file);
        }
        let folder = |file: &Path| file.parent()?.canonicalize().ok();
        let is_beside = |file: &Path| folder(file) == self.file().and_then(folder);
        Ok(if stored.settings_file.as_deref().is_none_or(is_beside) {
            self
        } else {
            Self::default()
        })
    }

    /// The `.env`, if the variable's value comes from there.
    pub(super) fn file_of(&self, name: &str) -> Option<&Path> {
        self.file().filter(|_| env::var(name).is_err())
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub(super) fn names_in_file(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub(super) fn in_file(&self, name: &str) -> Option<&str> {
        self.entry(name).map(|entry| entry.value.as_str())
    }

    pub(crate) fn get(&self, name: &str) -> Option<Found> {
        if let Ok(value) = env::var(name) {
            return Some(Found { value: Secret::new(value), origin: "the environment".to_owned() });
        }
        let entry = self.entry(name)?;
        let origin = format!("{}:{}", self.file.as_ref()?.display(), entry.line);
        Some(Found { value: Secret::new(&entry.value), origin })
    }

    pub(crate) fn require(&self, name: &VariableName) -> Result<Secret> {
        let found = self.get(name.as_str()).ok_or_else(|| {
            anyhow!("{name} is not set")
                .hint(format!("export {name}; `manage start` also finds it in .env"))
        })?;
        let doubt = self.entry(name.as_str()).and_then(|entry| entry.doubt);
        if let Some(doubt) = doubt.filter(|_| env::var_os(name.as_str()).is_none()) {
            ui::warn(format!("{}: {name} {doubt}", found.origin));
        }
        Ok(found.value)
    }

    /// Fills in `${NAME}`. `None` if a variable that the text needs is unset or empty.
    pub(crate) fn expand(&self, text: &str) -> Result<Option<String>> {
        match interpolate::expand(text, Unset::Empty, &mut |name| Ok(self.non_empty(name))) {
            Err(error) if error.is::<Required>() => Ok(None),
            expanded => expanded.map(|it| (!it.has_gap).then_some(it.text)),
        }
    }

    /// The variables that [`expand`](Self::expand) would look at.
    pub(super) fn referred_to(&self, text: &str) -> BTreeSet<VariableName> {
        let mut names = BTreeSet::new();
        let _reported_by_expand = interpolate::expand(text, Unset::Empty, &mut |name| {
            names.extend(name.parse::<VariableName>());
            Ok(self.non_empty(name))
        });
        names
    }

    fn non_empty(&self, name: &str) -> Option<String> {
        self.get(name).map(|found| found.value.expose().to_owned()).filter(|it| !it.is_empty())
    }

    fn entry(&self, name: &str) -> Option<&dotenv::Entry> {
        let steers_docker = name.starts_with("DOCKER_") || name.starts_with("COMPOSE_");
        self.entries.get(name).filter(|_| !steers_docker)
    }
}
