//! The variables that a stack can see.
//!
//! They are expanded here and not by Compose, because what a variable may stand for depends on
//! where it is used, and because paths must be known before Compose opens them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use model::spec::{DotenvContext, DotenvName, Part, VariableName};
use report::text::listed;
use serde_json::Value;
use wire::Secret;

use super::Inputs;
use super::consent::DotenvUses;
use super::dotenv_values::{DotenvReader, ValueSources};
use super::marks::Marks;
use super::project::Project;
use crate::environment;
use crate::interpolate::{self, Expanded, Unset, VariableLookup};
use crate::logins::is_login;
use crate::variables::is_settable;

const PROJECT_NAME: &str = "COMPOSE_PROJECT_NAME";
const PROFILES: &str = "COMPOSE_PROFILES";
/// A few long values, named very often, would take any amount of time.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// Where a variable is used, which decides what the operator's value may do there.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum VariableUse {
    /// Text that only the running app sees. It gets a mark, and the value at each launch.
    App,
    /// A port or a user id, which even a `pass_env` value may be if it is a small number.
    Number,
    /// A path on the host. `PWD` and `HOME` are known here.
    Path,
    /// An image's name, all of which must be seen, as it says where the rest of it goes.
    Image,
    /// What a build is told, which may leave the machine, or a file's content.
    Outgoing,
    /// Anything else. It is stored and shown.
    Setting,
}

/// What one expansion of a text makes of a variable of `.env`.
#[derive(Clone, Copy, PartialEq)]
enum DotenvAs {
    Value,
    Unset,
    Mark,
    /// The value, unless it looks like a login.
    Shown,
}

/// A text, as a function of its variables. `None` is a bare name that nothing sets.
type Template<'a> = dyn Fn(&mut VariableLookup<'_>) -> Result<Option<Expanded>> + 'a;
/// Values for the names that neither the operator nor `.env` sets.
pub(super) type Fallback<'a> = dyn Fn(&str) -> Option<String> + 'a;

pub(super) struct VariableScope<'a> {
    inputs: &'a Inputs<'a>,
    project: &'a Project,
    passed: BTreeMap<&'a VariableName, Option<Secret>>,
    pub(super) context: DotenvContext,
    pub(super) reader: DotenvReader,
    pub(super) marks: Marks,
    /// Those of the file that is being checked. An earlier one beats a later one.
    pub(super) dotenvs: Arc<[PathBuf]>,
    /// The key that is being checked.
    pub(super) place: String,
    /// What Compose would call the project.
    pub(super) project_name: Option<String>,
    profiles: String,
    pub(super) asked_for: BTreeSet<String>,
    pub(super) uses: DotenvUses,
    /// By value, the names of the logins that were put into a setting.
    logins: BTreeMap<String, String>,
    unset: BTreeSet<String>,
    /// Plain Compose would take these from the operator, and the stack does not get them.
    kept_out: BTreeSet<String>,
    doubts: BTreeSet<String>,
    value_bytes: usize,
}

impl<'a> VariableScope<'a> {
    pub(super) fn new(
        inputs: &'a Inputs<'a>,
        project: &'a Project,
        dotenvs: Vec<PathBuf>,
    ) -> Result<Self> {
        let value = |name: &VariableName| Some(inputs.variables.get(name.as_str())?.value);
        let passed: BTreeMap<_, _> = inputs.pass_env.iter().map(|it| (it, value(it))).collect();
        let mut marks = Marks::new();
        let mut mark =
            |name: &VariableName| marks.of(Part::Variable { variable: name.clone() }, None);
        let mut granted = BTreeMap::new();
        for (name, value) in passed.iter().filter_map(|(name, it)| Some((name, it.as_ref()?))) {
            let is_empty = value.expose().is_empty();
            granted.insert(name.to_string(), if is_empty { String::new() } else { mark(name) });
        }
        granted.extend(inputs.issued.iter().map(|name| (name.to_string(), mark(name))));

        let folders = [("PWD", Some(project.stack_folder())), ("HOME", project.home())];
        let folders = folders
            .into_iter()
            .filter_map(|(name, folder)| Some((name.to_owned(), folder?.display().to_string())));
        let given = folders.chain(inputs.env.clone()).collect();
        let context = DotenvContext { given, files: dotenvs.clone() };
        let keys = inputs.issued.iter().chain(inputs.withheld);
        let mut scope = Self {
            inputs,
            project,
            passed,
            reader: DotenvReader::new(&context, granted, keys, inputs.variables),
            context,
            marks,
            dotenvs: dotenvs.into(),
            place: String::new(),
            project_name: Some(project.name()),
            profiles: String::new(),
            asked_for: BTreeSet::new(),
            uses: DotenvUses::default(),
            logins: BTreeMap::new(),
            unset: BTreeSet::new(),
            kept_out: BTreeSet::new(),
            doubts: BTreeSet::new(),
            value_bytes: 0,
        };
        let in_dotenv = scope.in_dotenv(PROFILES)?.map(|(_, value)| value);
        let given = inputs.env.get(PROFILES).cloned().or_else(|| environment::var(PROFILES));
        let operators = || Some(inputs.variables.written(PROFILES)?.expose().to_owned());
        scope.profiles = given.or(in_dotenv).or_else(operators).unwrap_or_default();
        Ok(scope)
    }

    pub(super) fn has_profile(&self, profile: &str) -> bool {
        self.profiles.split(',').map(str::trim).any(|name| name == profile || name == "*")
    }

    pub(super) fn expand(&mut self, text: &str, usage: VariableUse) -> Result<String> {
        self.expand_over(text, usage, &|_| None)
    }

    pub(super) fn expand_over(
        &mut self,
        text: &str,
        usage: VariableUse,
        own: &Fallback<'_>,
    ) -> Result<String> {
        let template = |lookup: &mut VariableLookup<'_>| {
            interpolate::expand(text, Unset::Empty, lookup).map(Some)
        };
        self.fill(&template, usage, own).map(Option::unwrap_or_default)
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

    /// The value of a name that stands alone, as in `environment: [NAME]`.
    pub(super) fn bare(&mut self, name: &str, usage: VariableUse) -> Result<Option<String>> {
        let template = |lookup: &mut VariableLookup<'_>| Ok(lookup(name)?.map(Expanded::literal));
        self.fill(&template, usage, &|_| None)
    }

    /// For the app, a variable of a `.env` that is its `env_file`. Compose would let its value see
    /// `own` too, which a launch does not know.
    pub(super) fn whole_value(&mut self, name: DotenvName, own: &Fallback<'_>) -> Result<String> {
        let value = self.value_of(&name)?.unwrap_or_default();
        let sources = self.sources(&name)?;
        for other in sources.unset.iter().filter(|other| own(other).is_some()) {
            let (file, name) = (self.project.short(&name.file), &name.name);
            self.doubts
                .insert(format!("{file}: {name} refers to {other}, which it sees only in a .env"));
        }
        if value.is_empty() {
            return Ok(value);
        }
        self.uses.names.extend(sources.entries.into_keys());
        Ok(self.marks.of(Part::Dotenv(name), Some(&value)))
    }

    /// What the operator's settings give this name.
    pub(super) fn granted(&mut self, name: &str, usage: VariableUse) -> Result<Option<String>> {
        if let Some(literal) = self.inputs.env.get(name) {
            return Ok(Some(literal.clone()));
        }
        if usage == VariableUse::Path && matches!(name, "PWD" | "HOME") {
            return Ok(self.context.given.get(name).cloned());
        }
        let Ok(name) = name.parse::<VariableName>() else { return Ok(None) };
        let value = self.passed.get(&name).and_then(Option::as_ref).map(Secret::expose);
        match (usage, value, self.inputs.issued.contains(&name)) {
            (_, None | Some(""), false) => Ok(value.map(str::to_owned)),
            (VariableUse::App, ..) => {
                Ok(Some(self.marks.of(Part::Variable { variable: name }, None)))
            }
            (_, _, true) => bail!("{name} is a secret, which only the running app gets"),
            (VariableUse::Number, Some(value), _) if value.parse::<u16>().is_ok() => {
                Ok(Some(value.into()))
            }
            _ => bail!(
                "{name} is in pass_env, whose values are never stored, shown or sent to a build; \
                 if it is no secret, give it under `env` or with --env instead"
            ),
        }
    }

    /// Whether no app may get this variable. The user hears of it.
    pub(super) fn withholds(&mut self, name: &str) -> bool {
        let is_withheld = self.inputs.withheld.iter().any(|it| it.as_str() == name);
        self.doubts.extend(is_withheld.then(|| format!("{name} stays unset: no app may get it")));
        is_withheld
    }

    pub(super) fn operators_dotenv(&self) -> Option<&Path> {
        self.inputs.variables.file()
    }

    /// A message without the operator's values.
    pub(super) fn readable(&self, text: &str) -> String {
        let hide = |text: String, (value, name): (&String, _)| {
            text.replace(value, &format!("${{{name}}}"))
        };
        self.logins.iter().rev().fold(self.marks.readable(text), hide)
    }

    /// Where the stack's variables are not what their author or the operator may expect.
    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.doubts.iter().cloned());
        let unset = &self.unset - &self.kept_out;
        if !unset.is_empty() {
            warnings.push(format!("nothing sets these, so they are empty: {}", listed(unset)));
        }
        if !self.kept_out.is_empty() {
            warnings.push(format!(
                "the stack does not get your values of {}; `--pass-env NAME` hands one over, and \
                 `--env NAME=VALUE` sets it for every service",
                listed(&self.kept_out)
            ));
        }
        warnings
    }

    fn fill(
        &mut self,
        template: &Template<'_>,
        usage: VariableUse,
        own: &Fallback<'_>,
    ) -> Result<Option<String>> {
        let mut found = BTreeMap::new();
        let mut expand = |this: &mut Self, how| {
            template(&mut |name| {
                Ok(this
                    .lookup(name, usage, how, &mut found)?
                    .or_else(|| own(name))
                    .or_else(|| this.project_name.clone().filter(|_| name == PROJECT_NAME)))
            })
        };
        let Some(Expanded { text, gaps }) = expand(self, DotenvAs::Value)? else { return Ok(None) };
        self.unset.extend(gaps);
        // A value that only repeats the stack's own default tells it nothing.
        if expand(self, DotenvAs::Unset).is_ok_and(|it| it.is_some_and(|it| it.text == text)) {
            return Ok(Some(text));
        }
        let how = if usage == VariableUse::App { DotenvAs::Mark } else { DotenvAs::Shown };
        let other = expand(self, how)?.map(|it| it.text).unwrap_or_default();
        self.uses.names.extend(found.keys().cloned());
        if usage == VariableUse::App {
            return Ok(Some(other));
        }

        let names = listed(found.keys().map(|it| &it.name).collect::<BTreeSet<_>>());
        ensure!(
            !self.marks.are_in(&text),
            "{names} would put a value of `secrets` or `pass_env` here, which only the running app gets"
        );
        ensure!(
            usage != VariableUse::Image || other == text,
            "it would hold a login, from {names}; if that is none, give it with --env"
        );
        let is_outgoing = matches!(usage, VariableUse::Image | VariableUse::Outgoing);
        if !found.is_empty() && (is_outgoing || other != text) {
            self.uses.to_see.insert(format!("{}: {other} (from {names})", self.place));
        }
        let logins = found.into_iter().filter(|(it, value)| is_login(&it.name, value));
        self.logins.extend(logins.map(|(it, value)| (value, it.name)));
        Ok(Some(text))
    }

    /// Adds to `found` what it takes from `.env`. That a value is empty is no secret.
    fn lookup(
        &mut self,
        name: &str,
        usage: VariableUse,
        how: DotenvAs,
        found: &mut BTreeMap<DotenvName, String>,
    ) -> Result<Option<String>> {
        self.asked_for.insert(name.to_owned());
        if let Some(value) = self.granted(name, usage)? {
            self.spend(&value)?;
            return Ok(Some(value));
        }
        if how == DotenvAs::Unset || self.withholds(name) {
            return Ok(None);
        }
        let in_dotenv = self.in_dotenv(name)?;
        self.note_outside(name, in_dotenv.as_ref().map_or("", |(_, value)| value));
        let Some((reference, value)) = in_dotenv else { return Ok(None) };
        let sources = self.sources(&reference)?.entries;
        if value.is_empty() {
            return Ok(Some(value));
        }
        let has_a_login = sources.iter().any(|(it, value)| is_login(&it.name, value));
        found.extend(sources);
        Ok(Some(match how {
            DotenvAs::Mark => self.marks.of(Part::Dotenv(reference), Some(&value)),
            DotenvAs::Shown if has_a_login => format!("<the secret in {name}>"),
            _ => value,
        }))
    }

    fn sources(&mut self, reference: &DotenvName) -> Result<ValueSources> {
        let sources = self.reader.sources(reference);
        for name in &sources.ungranted {
            let ours = self.in_dotenv(name)?;
            self.note_outside(name, ours.as_ref().map_or("", |(_, value)| value));
        }
        Ok(sources)
    }

    fn note_outside(&mut self, name: &str, ours: &str) {
        if is_settable(name) && self.outside(name).is_some_and(|value| value.expose() != ours) {
            self.kept_out.insert(name.to_owned());
        }
    }

    /// The environment's value, or that of an operator's `.env` which is not the stack's.
    fn outside(&self, name: &str) -> Option<Secret> {
        let is_the_stacks = |file: &Path| file.parent() == Some(self.project.stack_folder());
        match self.operators_dotenv().is_some_and(is_the_stacks) {
            true => environment::var(name).map(Secret::new),
            false => Some(self.inputs.variables.get(name)?.value),
        }
    }

    fn in_dotenv(&mut self, name: &str) -> Result<Option<(DotenvName, String)>> {
        for file in Arc::clone(&self.dotenvs).iter() {
            let reference = DotenvName { file: file.clone(), is_raw: false, name: name.to_owned() };
            if let Some(value) = self.value_of(&reference)? {
                return Ok(Some((reference, value)));
            }
        }
        Ok(None)
    }

    fn value_of(&mut self, reference: &DotenvName) -> Result<Option<String>> {
        // A look-up has its cost, however short the value.
        self.spend(&reference.file.to_string_lossy())?;
        let Some(entry) = self.reader.entry(reference)? else { return Ok(None) };
        let (file, name) = (&reference.file, &reference.name);
        let doubt =
            |warning| format!("{}:{}: {name} {warning}", self.project.short(file), entry.line);
        self.doubts.extend(entry.warning.map(doubt));
        self.spend(&entry.value)?;
        Ok(Some(entry.value))
    }

    fn spend(&mut self, value: &str) -> Result<()> {
        self.value_bytes += value.len();
        ensure!(self.value_bytes <= MAX_VALUE_BYTES, "its variables stand for too much text");
        Ok(())
    }
}
