//! The variables that a stack can see, and the placeholders that stand for `pass_env` values.
//!
//! They are expanded here and not by Compose, because what a variable may stand for depends on
//! where it is used, and because paths must be known before Compose opens them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use host::random;
use model::spec::{Part, Text, VariableName};
use serde_json::Value;
use wire::Secret;

use super::Inputs;
use super::project::{Project, dotenv_beside};
use crate::interpolate::{self, Unset};
use crate::logins::{self, env_files_in, identity_of};
use crate::variables::{self, Variables};

const PROFILES: &str = "COMPOSE_PROFILES";
/// A text counts once for each unset variable in it, as [`VariableScope::ungranted`] expands it for each.
const MAX_UNSET_BYTES: usize = 16 << 20;

/// Where a variable is used, which decides what a `pass_env` value may do there.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum VariableUse {
    /// Text that only the running app sees. It gets a placeholder.
    App,
    /// A port or a user id. It gets the value, if that is a small number.
    Number,
    /// A path on the host. `PWD` and `HOME` are known here.
    Path,
    /// Anything else. It is stored and shown, and may reach a registry or a build.
    Setting,
}

pub(super) struct VariableScope<'a> {
    inputs: &'a Inputs<'a>,
    passed: BTreeMap<VariableName, Option<Secret>>,
    /// The values that no app may get.
    keys: Vec<Secret>,
    profiles: String,
    folder: &'a Path,
    /// Encloses a variable's name. It is random, so no text of the stack's can pass for it.
    mark: String,
    asked_for: BTreeSet<String>,
    wanted_in_pass_env: BTreeSet<VariableName>,
    wanted_in_env: BTreeSet<VariableName>,
    /// The texts in which each variable counted as unset.
    unset_in: BTreeMap<String, BTreeSet<String>>,
    unset_bytes: usize,
    /// The values that an `env_file` took from its earlier lines or the service's `environment`.
    /// Compose would prefer those of `.env`.
    substituted: BTreeMap<String, BTreeSet<String>>,
}

impl<'a> VariableScope<'a> {
    pub(super) fn new(inputs: &'a Inputs<'a>, project: &'a Project) -> Result<Self> {
        let value = |name: &VariableName| Some(inputs.variables.get(name.as_str())?.value);
        let beside = dotenv_beside(&project.file);
        let beside = beside.as_deref().map(Variables::with_file).transpose()?.unwrap_or_default();
        let profiles = inputs.env.get(PROFILES).cloned().or_else(|| {
            let found = beside.get(PROFILES).or_else(|| inputs.variables.get(PROFILES))?;
            Some(found.value.expose().to_owned())
        });
        Ok(Self {
            inputs,
            passed: inputs.pass_env.iter().map(|name| (name.clone(), value(name))).collect(),
            keys: inputs.issued.iter().chain(inputs.withheld).filter_map(value).collect(),
            profiles: profiles.unwrap_or_default(),
            folder: project.stack_folder(),
            mark: format!("P{}{}q", random::suffix(), random::suffix()),
            asked_for: BTreeSet::new(),
            wanted_in_pass_env: BTreeSet::new(),
            wanted_in_env: BTreeSet::new(),
            unset_in: BTreeMap::new(),
            unset_bytes: 0,
            substituted: BTreeMap::new(),
        })
    }

    /// Whether the operator has given the stack a value of this name.
    pub(super) fn grants(&self, name: &str) -> bool {
        let is_passed = |name: VariableName| {
            self.inputs.issued.contains(&name)
                || self.passed.get(&name).is_some_and(Option::is_some)
        };
        self.inputs.env.contains_key(name) || name.parse().is_ok_and(is_passed)
    }

    pub(super) fn was_asked_for(&self, name: &str) -> bool {
        self.asked_for.contains(name)
    }

    /// Whether the file is, under any name, the operator's `.env` or one in these folders.
    pub(super) fn is_dotenv(&self, path: &Path, folders: &[&Path]) -> bool {
        let folders = folders.iter().copied().chain([self.inputs.project]);
        let mut all =
            folders.flat_map(env_files_in).chain(self.inputs.variables.file().map(Into::into));
        let identity = identity_of(path);
        all.any(|other| identity_of(&other) == identity)
    }

    pub(super) fn is_included(&self, path: &Path) -> bool {
        let mut named = self.inputs.include.iter().map(|name| self.inputs.project.join(name));
        named.any(|name| name.canonicalize().is_ok_and(|real| real == path))
    }

    pub(super) fn holds_a_key(&self, text: &str) -> bool {
        self.keys.iter().any(|key| logins::holds(text, key))
    }

    /// Adds the name to the advised `pass_env`.
    pub(super) fn want(&mut self, name: &str) {
        self.wanted_in_pass_env.extend(name.parse::<VariableName>());
    }

    /// The value of a name that stands alone, as in `environment: [NAME]`.
    pub(super) fn bare(&mut self, name: &str, usage: VariableUse) -> Result<Option<String>> {
        let value = self.lookup(name, usage)?;
        if value.is_none() {
            self.note_unset(name, &format!("${{{name}}}"))?;
        }
        Ok(value)
    }

    pub(super) fn lookup(&mut self, name: &str, usage: VariableUse) -> Result<Option<String>> {
        self.asked_for.insert(name.to_owned());
        if let Some(literal) = self.inputs.env.get(name) {
            return Ok(Some(literal.clone()));
        }
        match (usage, name) {
            (VariableUse::Path, "PWD") => return Ok(Some(self.folder.display().to_string())),
            (VariableUse::Path, "HOME") => return Ok(Some("~".to_owned())),
            _ => {}
        }
        let Ok(name) = name.parse::<VariableName>() else { return Ok(None) };
        let placeholder = format!("{0}{name}{0}", self.mark);
        if self.inputs.issued.contains(&name) {
            ensure!(
                usage == VariableUse::App,
                "{name} is a secret, which only the running app gets"
            );
            return Ok(Some(placeholder));
        }
        let Some(value) = self.passed.get(&name) else {
            match usage {
                VariableUse::App | VariableUse::Number => self.wanted_in_pass_env.insert(name),
                VariableUse::Path | VariableUse::Setting => self.wanted_in_env.insert(name),
            };
            return Ok(None);
        };
        let value = value.as_ref().map(Secret::expose);
        match (usage, value) {
            (_, None | Some("")) => Ok(value.map(str::to_owned)),
            (VariableUse::App, Some(_)) => Ok(Some(placeholder)),
            (VariableUse::Number, Some(value)) if value.parse::<u16>().is_ok() => {
                Ok(Some(value.into()))
            }
            _ => bail!(
                "{name} is in pass_env, whose values are never stored, shown or sent to a build; \
                 if it is no secret, give it under `env:` in sandbox.yaml instead"
            ),
        }
    }

    pub(super) fn expand(&mut self, text: &str, usage: VariableUse) -> Result<String> {
        self.expand_over(text, usage, &mut |_| None)
    }

    /// `own` has values for the names that the operator gives none.
    pub(super) fn expand_over(
        &mut self,
        text: &str,
        usage: VariableUse,
        own: &mut dyn FnMut(&str) -> Option<String>,
    ) -> Result<String> {
        let mut lookup = |name: &str| {
            if !self.grants(name)
                && let Some(value) = own(name)
            {
                self.substituted.entry(name.to_owned()).or_default().insert(value.clone());
                return Ok(Some(value));
            }
            let value = self.lookup(name, usage)?;
            if value.is_none() {
                self.note_unset(name, text)?;
            }
            Ok(value)
        };
        Ok(interpolate::expand(text, Unset::Empty, &mut lookup)?.text)
    }

    fn note_unset(&mut self, name: &str, text: &str) -> Result<()> {
        self.unset_bytes += text.len();
        ensure!(self.unset_bytes <= MAX_UNSET_BYTES, "too much text refers to unset variables");
        self.unset_in.entry(name.to_owned()).or_default().insert(text.to_owned());
        Ok(())
    }

    /// The unset variables under whose value, as `value_of` gives it, the stack would differ.
    pub(super) fn ungranted(&self, value_of: impl Fn(&str) -> Option<Secret>) -> Vec<&str> {
        let expand = |text: &str, name: &str, value: Option<&str>| {
            let mut lookup = |other: &str| {
                let any = (!self.unset_in.contains_key(other)).then_some(self.mark.as_str());
                Ok(if other == name { value } else { any }.map(str::to_owned))
            };
            interpolate::expand(text, Unset::Empty, &mut lookup).ok().map(|it| it.text)
        };
        let ungranted = self.unset_in.iter().filter(|(name, texts)| {
            let Some(value) = value_of(name) else { return false };
            let value = Some(value.expose());
            texts.iter().any(|text| expand(text, name, value) != expand(text, name, None))
        });
        let overruled = self.substituted.iter().filter(|(name, used)| {
            value_of(name).is_some_and(|value| used.iter().any(|it| it != value.expose()))
        });
        ungranted.chain(overruled).map(|(name, _)| name.as_str()).collect()
    }

    /// Expands every text in the tree but its keys, as Compose does.
    pub(super) fn expand_all(&mut self, mut tree: Value, usage: VariableUse) -> Result<Value> {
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
        self.profiles.split(',').map(str::trim).any(|name| name == profile || name == "*")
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
    pub(super) fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        let mut for_app = &(&self.wanted_in_pass_env - &self.wanted_in_env) - self.inputs.withheld;
        for_app.retain(|name| variables::is_settable(name.as_str()));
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
