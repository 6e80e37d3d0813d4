//! Refuses a stack that plain Compose would give values which the operator has not granted. Falling
//! back on defaults is not safe: a database keeps its first password for good.

use std::path::Path;

use anyhow::Result;
use model::plan;
use model::spec::VariableName;

use super::Inputs;
use super::findings::StackFindings;
use super::project::Project;
use super::scope::VariableScope;
use crate::variables::{self, Variables};

pub(super) fn refuse(
    inputs: &Inputs<'_>,
    project: &Project,
    services: &[String],
    scope: &mut VariableScope<'_>,
    findings: &mut StackFindings,
) -> Result<()> {
    let mut ungranted = std::mem::take(&mut findings.ungranted);
    let operators = inputs.variables.file().map(Path::canonicalize).transpose()?;
    for file in findings.dotenvs.iter().chain(&operators) {
        let variables = Variables::with_file(file)?;
        let names = scope.ungranted(|name| variables.written(name));
        ungranted.entry(file.clone()).or_default().extend(names.into_iter().map(String::from));
    }
    let mut includable = Vec::new();
    for (file, mut names) in ungranted {
        let (place, written) =
            (project.short(&file), Variables::with_file(&file).unwrap_or_default());
        // Any other proxy would be replaced by `egress`.
        let is_own_proxy = |name: &str| {
            let url = written.written(name);
            url.is_some_and(|url| services.iter().any(|it| it == plan::proxy_host(url.expose())))
        };
        names.retain(|name| {
            is_for_stack(name, inputs, scope)
                && (variables::is_settable(name) || is_own_proxy(name))
        });
        if !names.is_empty() && findings.includable.contains(&file) {
            includable.push(file.strip_prefix(inputs.project).unwrap_or(&file).to_owned());
        }
        let (grantable, others): (Vec<_>, Vec<_>) = names
            .iter()
            .map(String::as_str)
            .partition(|name| variables::is_settable(name) && name.parse::<VariableName>().is_ok());
        grantable.iter().for_each(|name| scope.want(name));
        if let Some(first) = grantable.first() {
            let is_operators = Some(&file) == operators.as_ref();
            let step =
                if is_operators { "" } else { "put them in the .env beside sandbox.yaml and " };
            let remedy = format!(
                "{step}list them under `pass_env`, or give the values that they should have under \
                 `env` (`{first}: \"\"` for none)"
            );
            findings.refuse(&place, missing(&grantable, &remedy));
        }
        if !others.is_empty() {
            let remedy = "set them under the service's `environment`, where a password can be a \
                          variable of `pass_env`";
            findings.refuse(&place, missing(&others, remedy));
        }
    }
    if !includable.is_empty() {
        findings.hints.push(format!(
            "if those passwords are the stack's own, and may be stored with it, put this in \
             sandbox.yaml:\n  include: {}",
            serde_json::to_string(&includable)?
        ));
    }
    Ok(())
}

/// An `env_file: .env` also holds Paddock's and Compose's own variables, and keys that no app may
/// get. The stack does not miss those.
fn is_for_stack(name: &str, inputs: &Inputs<'_>, scope: &VariableScope<'_>) -> bool {
    let is_for_the_tools = variables::is_setting(name) || name.starts_with("COMPOSE_");
    (!is_for_the_tools || scope.was_asked_for(name))
        && inputs.withheld.iter().all(|withheld| withheld.as_str() != name)
}

fn missing(names: &[&str], remedy: &str) -> String {
    format!("the stack would not get its values of {}; {remedy}", names.join(", "))
}
