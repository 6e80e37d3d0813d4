//! The operator's variables: the environment, then `.env`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use model::spec::VariableName;
use report::{Hint, events};
use wire::Secret;

use crate::interpolate::{self, Required, Unset};
use crate::{Environment, dotenv, environment, text_file};

/// Values are only ever looked up by name, so nothing in `.env` acts unless a setting names it.
#[derive(Clone, Default)]
pub struct Variables {
    environment: Environment,
    file: Option<PathBuf>,
    entries: BTreeMap<String, dotenv::DotenvEntry>,
}

pub struct FoundVariable {
    pub value: Secret,
    /// `the environment`, or a file and line.
    pub origin: String,
}

impl Variables {
    /// Where there is no such file, the environment stands alone. `.env` may be a virtualenv.
    pub fn with_file(path: &Path) -> Result<Self> {
        Self::of_instance(Some(path), false)
    }

    /// An agent's `.env` may be a stranger's, so nothing in it can quote the environment.
    pub fn of_instance(path: Option<&Path>, is_an_agents: bool) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let exported = |name: &str| environment::var(name).filter(|_| !is_an_agents);
        if !path.exists() || path.is_dir() {
            return Ok(Self::default());
        }
        let entries = dotenv::read(&text_file::read(path)?, Unset::Kept, &exported)
            .map_err(|error| anyhow!("{}:{error}", path.display()))?;
        Ok(Self { file: Some(path.to_owned()), entries, ..Self::default() })
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub(crate) fn names_in_file(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub(crate) fn in_file(&self, name: &str) -> Option<&str> {
        Some(self.setting(name)?.0)
    }

    /// What the file says of a `SANDBOX_*` name, in any case of letters, and where.
    pub(crate) fn setting(&self, name: &str) -> Option<(&str, String)> {
        let spelled = self.entries.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        let entry = spelled.map(|(_, entry)| entry).max_by_key(|entry| entry.line)?;
        Some((&entry.value, format!("{}:{}", self.file()?.display(), entry.line)))
    }

    /// What the file says, whatever the environment does.
    pub fn written(&self, name: &str) -> Option<Secret> {
        self.entries.get(name).map(|entry| Secret::new(&entry.value))
    }

    pub fn get(&self, name: &str) -> Option<FoundVariable> {
        if let Some(value) = self.environment.get(name) {
            return Some(FoundVariable {
                value: Secret::new(value),
                origin: "the environment".to_owned(),
            });
        }
        let entry = self.entries.get(name)?;
        let origin = format!("{}:{}", self.file.as_ref()?.display(), entry.line);
        Some(FoundVariable { value: Secret::new(&entry.value), origin })
    }

    pub fn require(&self, name: &VariableName) -> Result<Secret> {
        self.check(name.as_str())?;
        let found = self.get(name.as_str()).ok_or_else(|| {
            anyhow!("{name} is not set")
                .hint(format!("export {name}; `manage start` also finds it in .env"))
        })?;
        let warning = self.entries.get(name.as_str()).and_then(|entry| entry.warning);
        if let Some(warning) = warning.filter(|_| self.environment.get(name.as_str()).is_none()) {
            events::warn(format!("{}: {name} {warning}", found.origin));
        }
        Ok(found.value)
    }

    /// Fills in `${NAME}`. `None` if a variable that the text needs is unset or empty.
    pub fn expand(&self, text: &str) -> Result<Option<String>> {
        let mut value = |name: &str| self.check(name).map(|()| self.non_empty(name));
        match interpolate::expand(text, Unset::Empty, &mut value) {
            Err(error) if error.is::<Required>() => Ok(None),
            expanded => expanded.map(|it| it.gaps.is_empty().then_some(it.text)),
        }
    }

    /// The variables that [`expand`](Self::expand) would look at.
    pub(crate) fn referred_to(&self, text: &str) -> BTreeSet<VariableName> {
        let mut names = BTreeSet::new();
        let _reported_by_expand = interpolate::expand(text, Unset::Empty, &mut |name| {
            names.extend(name.parse::<VariableName>());
            Ok(self.non_empty(name))
        });
        names
    }

    /// A line of the file that is wrong fails only what needs it.
    fn check(&self, name: &str) -> Result<()> {
        let entry = self.entries.get(name).filter(|_| self.environment.get(name).is_none());
        match (entry.and_then(|entry| entry.fault.as_ref()), self.file()) {
            (Some(fault), Some(file)) => Err(anyhow!("{}:{fault}", file.display())),
            _ => Ok(()),
        }
    }

    fn non_empty(&self, name: &str) -> Option<String> {
        self.get(name).map(|found| found.value.expose().to_owned()).filter(|it| !it.is_empty())
    }
}

pub(crate) const HOSTS: &str = "SANDBOX_EGRESS_HOSTS";

pub(crate) const PORT_VARIABLE: &str = "SANDBOX_PORT";

/// Each with the key of its setting.
pub(crate) const VARIABLES: [(&str, &str); 4] = [
    ("SANDBOX_IMAGE", "image"),
    ("SANDBOX_TTL", "ttl"),
    (PORT_VARIABLE, "port"),
    (HOSTS, "egress"),
];

pub(crate) fn is_settable(name: &str) -> bool {
    !model::plan::PROXY_VARIABLES.contains(&name.to_ascii_uppercase().as_str())
}
