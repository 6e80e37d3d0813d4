//! The settings that only a program can give. Unlike a flag, one can hold the value of a key.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use model::record::{FlagValue, Overrides};
use model::spec::{Parsed, Span, VariableName};
use serde::Deserialize;
use wire::Secret;

use super::file::HeaderName;
use super::{MergedSettings, host_lists, validation};
use crate::hosts::{self, HostEntry};
use crate::{Environment, Variables};

pub(super) const ORIGIN: &str = "the program";

#[derive(Debug, Clone, Default, Deserialize)]
pub struct ProgramSettings {
    pub grants: Grants,
    variables: BTreeMap<VariableName, String>,
    project: Option<PathBuf>,
}

/// Those that shape no container, so a pool's sandbox can get them as it is taken.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Grants {
    /// An empty list is no host, and `None` leaves the list as it is.
    allow: Option<Vec<Parsed<HostEntry>>>,
    secrets: BTreeMap<VariableName, GivenSecret>,
    env: BTreeMap<VariableName, String>,
    ttl: Option<Span>,
}

#[derive(Debug, Clone, Deserialize)]
struct GivenSecret {
    value: Secret,
    hosts: Vec<String>,
    headers: Vec<String>,
}

impl ProgramSettings {
    pub fn is_empty(&self) -> bool {
        self.changes().is_ok_and(|changes| changes.is_empty())
    }

    pub(super) fn changes(&self) -> Result<Vec<FlagValue>> {
        let mut changes = self.grants.changes()?;
        for (name, value) in &self.variables {
            changes.push(FlagValue::StackVariable(name.to_string(), value.clone()));
        }
        if let Some(folder) = &self.project {
            let real = folder.canonicalize();
            let real = real.with_context(|| format!("cannot find {}", folder.display()))?;
            changes.push(FlagValue::Project(real));
        }
        Ok(changes)
    }
}

impl Grants {
    pub fn lists_hosts(&self) -> bool {
        self.allow.is_some()
    }

    pub fn has_keys(&self) -> bool {
        !self.secrets.is_empty()
    }

    pub fn has_key(&self, name: &VariableName) -> bool {
        self.secrets.contains_key(name)
    }

    /// The one to put in force for the sandbox, as its keys are looked up there.
    pub fn over(&self, environment: &Environment) -> Environment {
        let keys = self.secrets.iter().map(|(name, it)| (name.to_string(), it.value.clone()));
        environment.with(keys)
    }

    fn changes(&self) -> Result<Vec<FlagValue>> {
        let mut changes = Vec::from_iter(self.ttl.map(FlagValue::Ttl));
        if let Some(entries) = &self.allow {
            let entries = Vec::from_iter(entries.iter().map(|entry| entry.0.clone()));
            changes.push(FlagValue::Egress(host_lists::read(&entries, Path::new(""))?));
        }
        for (name, value) in &self.env {
            validation::ensure_settable(name.as_str())?;
            changes.push(FlagValue::Env(name.to_string(), value.clone()));
        }
        for (name, secret) in &self.secrets {
            changes
                .push(secret.change(name).with_context(|| format!("the secret {name} is wrong"))?);
        }
        Ok(changes)
    }
}

impl GivenSecret {
    fn change(&self, name: &VariableName) -> Result<FlagValue> {
        // No error quotes a host, since the arguments may have been swapped.
        let hosts: Option<BTreeSet<_>> = self.hosts.iter().map(|it| hosts::one(it).ok()).collect();
        let hosts =
            hosts.context("each of its hosts is one exact name, such as api.example.com")?;
        ensure!(!hosts.is_empty(), "list the hosts that may receive it");
        let headers = self.headers.iter().map(|name| Ok(name.parse::<HeaderName>()?.0));
        Ok(FlagValue::GivenSecret(name.clone(), hosts, headers.collect::<Result<_>>()?))
    }
}

impl MergedSettings {
    /// For one sandbox of a pool, with the keys of the environment that is in force.
    pub fn granted(&self, grants: &Grants) -> Result<Self> {
        let (mut settings, mut overrides) = (self.clone(), Overrides::default());
        grants.changes()?.into_iter().for_each(|change| overrides.set(change, ORIGIN, None));
        settings.variables = Variables::default();
        settings.apply(&overrides)?;
        validation::check(&settings.spec).map(|()| settings)
    }

    /// Nothing stored the value of a key that an earlier program gave. A variable of that name
    /// would be somebody else's key.
    pub(super) fn go_without(&mut self, lapsed: &[VariableName]) {
        for name in lapsed {
            if self.is_stored {
                self.spec.secrets.remove(name);
                self.spec.secret_headers.remove(name);
            }
            self.changes.warnings.push(format!(
                "the key that a program gave as {name} is not stored, so this start goes without it"
            ));
        }
    }
}
