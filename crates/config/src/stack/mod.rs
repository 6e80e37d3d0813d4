//! Turns a user's Compose file into services that a sandbox can run.
//!
//! The file is no more trusted than the app. [`raw`] checks it key by key and makes a copy that
//! refers to no other file and no variable. Compose resolves that copy, and [`translate`] judges the
//! result again as it turns it into [`Service`]s. Nothing of the user's file is ever brought up.

mod findings;
mod keys;
mod project;
mod raw;
mod resolved;
mod scope;
mod shorthand;
mod storage;
#[cfg(test)]
mod tests;
mod translate;
mod ungranted;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use host::Homes;
use model::spec::{Service, VariableName};

use self::findings::StackFindings;
use self::project::Project;
pub use self::project::override_files;
use self::scope::VariableScope;
use crate::Variables;

pub struct Inputs<'a> {
    pub file: &'a Path,
    /// The folder of `sandbox.yaml`. If the stack lies in it, the stack may use all of it.
    pub project: &'a Path,
    /// The operator's literal variables, which are no secrets.
    pub env: &'a BTreeMap<String, String>,
    pub pass_env: &'a BTreeSet<VariableName>,
    /// The variables in which the app gets a placeholder or a token.
    pub issued: &'a BTreeSet<VariableName>,
    /// The operator's variables that no app may get, however much the stack asks for them.
    pub withheld: &'a BTreeSet<VariableName>,
    /// Relative to `project`. An `env_file` among them gives its logins too.
    pub include: &'a [PathBuf],
    pub variables: &'a Variables,
}

pub struct Stack {
    /// In the order of the file.
    pub services: Vec<Service>,
    /// What was changed or left out, as lines for the user.
    pub rewrites: Vec<String>,
    /// The Compose file, those that it includes or extends, and its overrides.
    pub files: BTreeSet<PathBuf>,
    pub env_files: BTreeSet<PathBuf>,
    /// `SANDBOX_PORT` is a name that the stack uses itself, as Dify does.
    pub has_port_variable: bool,
}

/// Has Compose merge these files, in which nothing is to be interpolated, and gives the YAML that
/// it prints. A back end supplies it.
pub type ComposeReader =
    fn(Vec<serde_json::Value>) -> futures_util::future::BoxFuture<'static, Result<String>>;

pub async fn load(inputs: &Inputs<'_>, compose: ComposeReader) -> Result<Stack> {
    let file = inputs.file;
    let project = Project::new(file, inputs.project, Homes::find()?)?;
    let (mut scope, mut findings) =
        (VariableScope::new(inputs, &project)?, StackFindings::default());

    let checked = raw::check(&project, &mut scope, &mut findings)?;
    ungranted::refuse(inputs, &project, &checked.order, &mut scope, &mut findings)?;
    let services = resolved::resolve(&checked, &scope, compose)
        .await
        .with_context(|| format!("cannot resolve {}", file.display()))
        .map(|model| translate::services(&model, &checked.order, &project, &scope, &mut findings));
    findings.conclude(file, services, &scope)
}
