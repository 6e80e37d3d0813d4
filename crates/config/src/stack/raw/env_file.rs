//! A service's `env_file`s. Their settings are the stack's own, and their secrets the operator's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::environment::{StatedVariables, check_name};
use super::{Checker, folder_of};
use crate::dotenv::{self, Statement};
use crate::logins::{is_login, is_store_of_logins};
use crate::stack::scope::VariableUse;
use crate::stack::yaml::{self, Map};
use crate::text_file;

const MAX_ENV_FILES: usize = 256;

pub(super) struct EnvFile {
    /// With its links resolved.
    pub(super) path: PathBuf,
    /// Every value in it must be granted in `sandbox.yaml`, as those of `.env` must.
    is_private: bool,
    /// The operator has let its logins in.
    is_included: bool,
    is_raw: bool,
}

enum EnvValue {
    Text(String),
    /// A value that was not granted, in this file.
    Private(PathBuf),
}

impl Checker<'_, '_> {
    pub(super) fn env_file(
        &mut self,
        entry: &Value,
        from: &Path,
        place: &str,
    ) -> Result<Option<EnvFile>> {
        self.env_files_read += 1;
        ensure!(
            self.env_files_read <= MAX_ENV_FILES,
            "a stack has at most {MAX_ENV_FILES} of these"
        );
        let written = yaml::text(entry.get("path").unwrap_or(entry))?;
        let written = PathBuf::from(self.scope.expand(written, VariableUse::Path)?);
        let path = self.project.inside(folder_of(from), &written)?;
        let label = self.project.short(&path);
        if !path.is_file() {
            self.findings.rewrite(place, format!("dropped: there is no {label}"));
            self.findings.files.extend((!path.exists()).then_some(path));
            return Ok(None);
        }
        self.findings.env_files.insert(path.clone());
        let is_variant =
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b".env"));
        ensure!(is_variant || !is_store_of_logins(&path), "{label} holds a login; remove it");
        let folders = [self.project.stack_folder(), folder_of(from), folder_of(&path)];
        let is_private = is_store_of_logins(&written)
            || is_store_of_logins(&path)
            || self.scope.is_dotenv(&path, &folders);
        let is_included = self.scope.is_included(&path);
        self.findings.includable.extend((!is_private && !is_included).then(|| path.clone()));
        Ok(Some(EnvFile { path, is_private, is_included, is_raw: entry["format"] == "raw" }))
    }

    /// The bind of a `.env` is dropped, so the app needs the file's variables another way.
    pub(super) fn bound_dotenv(&mut self, source: &Path) -> Option<EnvFile> {
        self.env_files_read += 1;
        let path = self.project.inside(self.project.stack_folder(), source).ok()?;
        (path.is_file() && self.env_files_read <= MAX_ENV_FILES).then_some(EnvFile {
            path,
            is_private: true,
            is_included: false,
            is_raw: false,
        })
    }

    /// The `env_file` of something that is dropped still holds secrets, which no copy may include.
    pub(super) fn withhold_env_files(&mut self, owner: &Value, from: &Path) -> Vec<PathBuf> {
        let entries = yaml::items(&owner["env_file"]).iter().take(MAX_ENV_FILES);
        let paths = entries.flat_map(|it| self.project_path(it.get("path").unwrap_or(it), from));
        let (paths, others): (Vec<_>, Vec<_>) = paths.partition(|path| path.is_file());
        self.findings.files.extend(others.into_iter().filter(|path| !path.exists()));
        self.findings.env_files.extend(paths.iter().cloned());
        paths
    }

    /// What the files give. A later file beats an earlier one, and `stated` beats them all.
    pub(super) fn with_env_files(
        &mut self,
        files: &[EnvFile],
        stated: StatedVariables,
        place: &str,
    ) -> Map {
        let mut found = BTreeMap::new();
        for file in files {
            let read = self.read_env_file(file, &stated, &mut found);
            self.findings.accept(place, read);
        }
        let mut variables = Map::new();
        for (name, value) in found.into_iter().filter(|(name, _)| !stated.contains_key(name)) {
            match value {
                EnvValue::Text(text) => variables.extend([(name, text.into())]),
                EnvValue::Private(file) => {
                    self.findings.ungranted.entry(file).or_default().extend([name])
                }
            }
        }
        variables.extend(stated.into_iter().filter_map(|(name, text)| Some((name, text?.into()))));
        variables
    }

    fn read_env_file(
        &mut self,
        file: &EnvFile,
        stated: &StatedVariables,
        found: &mut BTreeMap<String, EnvValue>,
    ) -> Result<()> {
        let (text, label) = (text_file::read(&file.path)?, self.project.short(&file.path));
        let statements = match file.is_raw {
            true => dotenv::raw_statements(&text),
            false => dotenv::statements(&text),
        };
        let mut bytes = 0;
        for statement in statements.map_err(|error| anyhow!("{label}:{error}"))? {
            let (name, line) = (statement.name, statement.line);
            if statement.is_bare {
                let value = self.scope.bare(name, VariableUse::App)?;
                found.extend(value.map(|value| (name.to_owned(), EnvValue::Text(value))));
                continue;
            }
            // An error of the expansion may quote the value.
            let value = self.value_of(statement, file, stated, found);
            let value = value.map_err(|_| anyhow!("{label}:{line}: this line cannot be used"))?;
            bytes += if let EnvValue::Text(text) = &value { text.len() } else { 0 };
            ensure!(bytes <= 1 << 20, "{label}: with their variables, the values pass 1 MiB");
            found.insert(name.to_owned(), value);
        }
        Ok(())
    }

    fn value_of(
        &mut self,
        Statement { name, value, is_literal, .. }: Statement,
        file: &EnvFile,
        stated: &StatedVariables,
        earlier: &BTreeMap<String, EnvValue>,
    ) -> Result<EnvValue> {
        check_name(name)?;
        if self.scope.grants(name) {
            return Ok(EnvValue::Text(
                self.scope.lookup(name, VariableUse::App)?.unwrap_or_default(),
            ));
        }
        let private = || EnvValue::Private(file.path.clone());
        if !value.is_empty()
            && (file.is_private
                || self.scope.holds_a_key(&value)
                || !file.is_included && is_login(name, &value))
        {
            return Ok(private());
        }
        if is_literal {
            return Ok(EnvValue::Text(value));
        }
        let mut needs_private = false;
        let mut own = |name: &str| match (stated.get(name), earlier.get(name)) {
            (Some(Some(text)), _) | (_, Some(EnvValue::Text(text))) => Some(text.clone()),
            (_, Some(EnvValue::Private(_))) => {
                needs_private = true;
                None
            }
            (_, None) => None,
        };
        let text = self.scope.expand_over(&value, VariableUse::App, &mut own);
        if needs_private { Ok(private()) } else { text.map(EnvValue::Text) }
    }
}
