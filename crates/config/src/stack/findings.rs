//! What was rewritten and what was refused, gathered so that the user sees all of it at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use model::spec::Service;
use report::{Hint, text};

use super::Stack;
use super::scope::VariableScope;
use crate::variables::PORT_VARIABLE;

#[derive(Debug, Default)]
pub(super) struct StackFindings {
    rewrites: Vec<String>,
    refusals: Vec<String>,
    /// The Compose files that were read, or would be if they were there.
    pub(super) files: BTreeSet<PathBuf>,
    pub(super) env_files: BTreeSet<PathBuf>,
    /// The files from which Compose would fill in `${NAME}`.
    pub(super) dotenvs: BTreeSet<PathBuf>,
    /// The `env_file`s whose logins `include` would let in.
    pub(super) includable: BTreeSet<PathBuf>,
    /// For a stack that is refused.
    pub(super) hints: Vec<String>,
    /// By `env_file`, the names whose values were left out.
    pub(super) ungranted: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl StackFindings {
    /// `place` is a service and its key, such as `web.ports`.
    pub(super) fn rewrite(&mut self, place: &str, change: impl Display) {
        self.rewrites.push(text::printable(&format!("{place}: {change}")));
    }

    pub(super) fn refuse(&mut self, place: &str, remedy: impl Display) {
        self.refusals.push(text::printable(&format!("{place}: {remedy:#}")));
    }

    /// The value, or `None` with the error noted as a refusal.
    pub(super) fn accept<T>(&mut self, place: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.refuse(place, error)).ok()
    }

    /// Refusals are reported before Compose's own error, which may only be about a refused key that
    /// was removed.
    pub(super) fn conclude(
        mut self,
        file: &Path,
        services: Result<Vec<Service>>,
        scope: &VariableScope<'_>,
    ) -> Result<Stack> {
        let advice = scope.advice();
        let error = match services {
            _ if !self.refusals.is_empty() => {
                self.refusals.sort();
                let list = self.refusals.join("\n  ");
                anyhow!("{} cannot run in a sandbox as it is:\n  {list}", file.display())
            }
            Err(error) => error,
            Ok(services) => {
                self.rewrites.sort();
                self.rewrites.extend(advice);
                let Self { rewrites, files, env_files, .. } = self;
                let has_port_variable = scope.was_asked_for(PORT_VARIABLE);
                return Ok(Stack { services, rewrites, files, env_files, has_port_variable });
            }
        };
        Err(self.hints.into_iter().chain(advice).fold(error, Hint::hint))
    }
}
