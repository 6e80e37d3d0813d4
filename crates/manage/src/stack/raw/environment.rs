//! `environment`, `env_file` and a build's `args`, as one mapping with nothing left to look up.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::{Checker, MAX_FILES};
use crate::settings::dotenv;
use crate::stack::scope::Use;
use crate::stack::yaml::{self, Map};
use crate::text_file;

const MAX_ENV_FILES: usize = 256;

impl Checker<'_, '_> {
    pub(super) fn variables(&mut self, written: Value, usage: Use, place: &str) -> Map {
        let entries = match written {
            Value::Object(map) => map.into_iter().map(Ok).collect(),
            other => Vec::from_iter(yaml::list(other).iter().map(|item| self.split(item))),
        };
        let mut variables = Map::new();
        for entry in entries {
            let variable = entry.and_then(|(name, value)| self.variable(name, &value, usage));
            variables.extend(self.findings.accept(place, variable).flatten());
        }
        variables
    }

    /// The file gives names only. Like any other, each needs `pass_env` to get a value.
    pub(super) fn env_file(&mut self, entry: &Value, from: &Path, place: &str) -> Result<Map> {
        let path = self.project_path(entry.get("path").unwrap_or(entry), from)?;
        let shown = self.project.short(&path);
        if !path.is_file() {
            self.findings.rewrite(place, format!("dropped: there is no {shown}"));
            return Ok(Map::new());
        }
        self.findings.rewrite(
            place,
            format!("of {shown}, only names in pass_env are passed on, with values from your .env"),
        );
        self.findings.env_files.insert(path.clone());
        self.names_in(&path)
    }

    /// The `env_file` of something that is dropped still holds secrets, which no copy may include.
    pub(super) fn withhold_env_files(&mut self, owner: &Value, from: &Path) {
        for entry in yaml::list(owner.get("env_file").cloned().unwrap_or_default()) {
            let path = self.project_path(entry.get("path").unwrap_or(&entry), from);
            self.findings.env_files.extend(path.ok().filter(|path| path.is_file()));
        }
        // Each file of bases is searched whole and once, which bounds the work.
        if let Some(Ok(file)) = owner.pointer("/extends/file").map(|it| self.project_file(it, from))
            && self.searched.len() < MAX_FILES
            && self.searched.insert(file.clone())
            && let Ok(bases) = yaml::read(&file)
            && let Some(Value::Object(bases)) = bases.top.get("services")
        {
            bases.values().for_each(|base| self.withhold_env_files(base, &file));
        }
    }

    /// Looks up each name that a file of variables sets.
    pub(super) fn names_in(&mut self, path: &Path) -> Result<Map> {
        let path = self.project.inside(self.project.stack_folder(), path)?;
        let shown = self.project.short(&path);
        ensure!(path.is_file(), "{shown} is not a file");
        self.env_files_read += 1;
        ensure!(
            self.env_files_read <= MAX_ENV_FILES,
            "a stack has at most {MAX_ENV_FILES} of these"
        );
        let (text, mut variables) = (text_file::read(&path)?, Map::new());
        for statement in dotenv::statements(&text).map_err(|error| anyhow!("{shown}:{error}"))? {
            variables.extend(self.variable(statement.name.to_owned(), &Value::Null, Use::App)?);
        }
        Ok(variables)
    }

    fn split(&mut self, item: &Value) -> Result<(String, Value)> {
        let item = yaml::text(item).context("write each item as NAME=value")?;
        let (name, value) = item.split_once('=').map_or((item, None), |(n, v)| (n, Some(v)));
        Ok((self.scope.expand(name, Use::Setting)?, value.into()))
    }

    /// A name without a value asks for the variable of that name.
    fn variable(
        &mut self,
        name: String,
        value: &Value,
        usage: Use,
    ) -> Result<Option<(String, Value)>> {
        let odd = |c: char| c.is_whitespace() || c.is_control() || "=$".contains(c);
        ensure!(!name.is_empty() && !name.contains(odd), "{name:?} is not a variable's name");
        let value = match value {
            Value::Null => self.scope.lookup(&name, usage)?,
            value => Some(self.scope.expand(yaml::text(value).context(name.clone())?, usage)?),
        };
        Ok(value.map(|value| (name, value.into())))
    }
}
