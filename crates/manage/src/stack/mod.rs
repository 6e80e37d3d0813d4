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
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::findings::Findings;
use self::project::Project;
use self::scope::Scope;
use crate::homes::Homes;
use crate::settings::Variables;
use crate::spec::{Service, VariableName};

pub(crate) struct Inputs<'a> {
    pub(crate) file: &'a Path,
    /// The folder of `sandbox.yaml`. If the stack lies in it, the stack may use all of it.
    pub(crate) project: &'a Path,
    /// The operator's literal variables, which are no secrets.
    pub(crate) env: &'a BTreeMap<String, String>,
    pub(crate) pass_env: &'a BTreeSet<VariableName>,
    /// The variables in which the app gets a placeholder or a token.
    pub(crate) issued: &'a BTreeSet<VariableName>,
    /// The operator's variables that no app may get, however much the stack asks for them.
    pub(crate) withheld: &'a BTreeSet<VariableName>,
    pub(crate) variables: &'a Variables,
}

pub(crate) struct Stack {
    /// In the order of the file.
    pub(crate) services: Vec<Service>,
    /// What was changed or left out, as lines for the user.
    pub(crate) rewrites: Vec<String>,
    /// The Compose file, and those that it includes or extends.
    pub(crate) files: BTreeSet<PathBuf>,
    pub(crate) env_files: BTreeSet<PathBuf>,
}

pub(crate) async fn load(inputs: &Inputs<'_>) -> Result<Stack> {
    let file = inputs.file;
    let project = Project::new(file, inputs.project, Homes::find()?)?;
    let value = |name: &VariableName| Some(inputs.variables.get(name.as_str())?.value);
    let passed = inputs.pass_env.iter().map(|name| (name.clone(), value(name))).collect();
    let mut scope = Scope::new(inputs.env, passed, inputs.issued, project.stack_folder());
    let mut findings = Findings::default();

    let checked = raw::check(&project, &mut scope, &mut findings)?;
    let services = resolved::resolve(&checked, &scope)
        .await
        .with_context(|| format!("cannot resolve {}", file.display()))
        .map(|model| translate::services(&model, &checked.order, &project, &scope, &mut findings));
    findings.conclude(file, services, scope.advice(inputs.withheld))
}
