//! The variables that a stack can see, and the placeholders that stand for `pass_env` values.
//!
//! They are expanded here and not by Compose, because what a variable may stand for depends on
//! where it is used, and because paths must be known before Compose opens them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use wire::Secret;

use crate::interpolate::{self, Unset};
use crate::random;
use crate::spec::{Part, Text, VariableName};

/// Where a variable is used, which decides what a `pass_env` value may do there.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// Text that only the running app sees. It gets a placeholder.
    App,
    /// A port or a user id. It gets the value, if that is a small number.
    Number,
    /// A path on the host. `PWD` and `HOME` are known here.
    Path,
    /// Anything else. It is stored and shown, and may reach a registry or a build.
    Setting,
}

pub(super) struct Scope<'a> {
    literals: &'a BTreeMap<String, String>,
    passed: BTreeMap<VariableName, Option<Secret>>,
    issued: &'a BTreeSet<VariableName>,
    folder: &'a Path,
    /// Encloses a variable's name. It is random, so no text of the stack's can pass for it.
    mark: String,
    wanted_in_pass_env: BTreeSet<VariableName>,
    wanted_in_env: BTreeSet<VariableName>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        literals: &'a BTreeMap<String, String>,
        passed: BTreeMap<VariableName, Option<Secret>>,
        issued: &'a BTreeSet<VariableName>,
        folder: &'a Path,
    ) -> Self {
        Self {
            literals,
            passed,
            issued,
            folder,
            mark: format!("P{}{}q", random::suffix(), random::suffix()),
            wanted_in_pass_env: BTreeSet::new(),
            wanted_in_env: BTreeSet::new(),
        }
    }

    pub(super) fn lookup(&mut self, name: &str, usage: Use) -> Result<Option<String>> {
        if let Some(literal) = self.literals.get(name) {
            return Ok(Some(literal.clone()));
        }
        match (usage, name) {
            (Use::Path, "PWD") => return Ok(Some(self.folder.display().to_string())),
            (Use::Path, "HOME") => return Ok(Some("~".to_owned())),
            _ => {}
        }
        let Ok(name) = name.parse::<VariableName>() else { return Ok(None) };
        let placeholder = format!("{0}{name}{0}", self.mark);
        if self.issued.contains(&name) {
            ensure!(usage == Use::App, "{name} is a secret, which only the running app gets");
            return Ok(Some(placeholder));
        }
        let Some(value) = self.passed.get(&name) else {
            match usage {
                Use::App | Use::Number => self.wanted_in_pass_env.insert(name),
                Use::Path | Use::Setting => self.wanted_in_env.insert(name),
            };
            return Ok(None);
        };
        let value = value.as_ref().map(Secret::expose);
        match (usage, value) {
            (_, None | Some("")) => Ok(value.map(str::to_owned)),
            (Use::App, Some(_)) => Ok(Some(placeholder)),
            (Use::Number, Some(value)) if value.parse::<u16>().is_ok() => Ok(Some(value.into())),
            _ => bail!(
                "{name} is in pass_env, whose values are never stored, shown or sent to a build; \
                 if it is no secret, give it under `env:` in sandbox.yaml instead"
            ),
        }
    }

    pub(super) fn expand(&mut self, text: &str, usage: Use) -> Result<String> {
        Ok(interpolate::expand(text, Unset::Empty, &mut |name| self.lookup(name, usage))?.text)
    }

    /// Expands every text in the tree but its keys, as Compose does.
    pub(super) fn expand_all(&mut self, mut tree: Value, usage: Use) -> Result<Value> {
        let children: Vec<&mut Value> = match &mut tree {
            Value::String(text) => return Ok(self.expand(text, usage)?.into()),
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(map) => map.values_mut().collect(),
            _ => Vec::new(),
        };
        for child in children {
            *child = self.expand_all(child.take(), usage)?;
        }
        Ok(tree)
    }

    /// The profiles that the operator has turned on.
    pub(super) fn has_profile(&self, profile: &str) -> bool {
        let active = self.literals.get("COMPOSE_PROFILES").map_or("", String::as_str);
        active.split(',').map(str::trim).any(|name| name == profile || name == "*")
    }

    /// Turns placeholders into references.
    pub(super) fn text(&self, text: &str) -> Text {
        if !text.contains(&self.mark) {
            return text.into();
        }
        let parts = text.split(&self.mark).enumerate().filter(|(_, piece)| !piece.is_empty());
        let parts = parts.map(|(index, piece)| match piece.parse() {
            Ok(variable) if index % 2 == 1 => Part::Variable { variable },
            _ => Part::Literal(piece.to_owned()),
        });
        Text::Parts(parts.collect())
    }

    /// Writes placeholders as the user wrote them, for a message.
    pub(super) fn readable(&self, text: &str) -> String {
        let pieces = text.split(&self.mark).zip([["", ""], ["${", "}"]].iter().cycle());
        pieces.map(|(piece, [open, close])| format!("{open}{piece}{close}")).collect()
    }

    /// What to add to `sandbox.yaml` so that the stack gets the variables it asked for.
    pub(super) fn advice(&self, withheld: &BTreeSet<VariableName>) -> Vec<String> {
        let mut advice = Vec::new();
        let for_app = &(&self.wanted_in_pass_env - &self.wanted_in_env) - withheld;
        if !for_app.is_empty() {
            let all: BTreeSet<_> = self.passed.keys().chain(&for_app).collect();
            let all: Vec<_> = all.into_iter().map(VariableName::as_str).collect();
            advice.push(format!(
                "variables outside pass_env count as unset. To take those that the stack names \
                 from the environment or .env, put this in sandbox.yaml:\n  pass_env: [{}]",
                all.join(", ")
            ));
        }
        if !self.wanted_in_env.is_empty() {
            let all: Vec<_> = self.wanted_in_env.iter().map(VariableName::as_str).collect();
            advice.push(format!(
                "unset in images, paths and other settings: {}. Values for these go under `env:` \
                 in sandbox.yaml",
                all.join(", ")
            ));
        }
        advice
    }
}
