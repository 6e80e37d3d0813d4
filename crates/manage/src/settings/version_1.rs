//! Version 1 of the record has an instance's settings, but not which of them were flags. It has a
//! digest of what its files said, so while they say the same, the flags are the difference.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::to_string as json;
use sha2::{Digest, Sha256};

use super::overrides::{Change, HostList, Overrides};
use super::source::Base;
use super::{DEFAULT, Request, Settings, Source, from_variables};
use crate::spec::{Image, Service, Spec, StackFlags, Text};

const ORIGIN: &str = "an earlier flag";

/// The fields of a version 1 spec that a [`Spec`] lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unsorted {
    /// The digest. An import has none.
    sources: String,
    #[serde(default)]
    variables_seen: BTreeMap<String, Seen>,
    #[serde(default)]
    stack_flags: StackFlags,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Seen {
    said: String,
    /// `None` is the environment.
    env_file: Option<PathBuf>,
}

impl Source {
    pub(crate) fn of_version_1(spec: &Spec, unsorted: Unsorted) -> Self {
        let file = spec.settings_file.clone();
        let beside = file.as_ref().map(|file| file.with_file_name(".env"));
        let env_file = spec.env_file.clone().or(beside);
        if unsorted.sources.is_empty() {
            return Self { env_file, ..Self::default() };
        }
        let base = file.map_or(Base::Defaults, Base::File);
        Self { base, env_file, flags: Overrides::default(), unsorted: Some(unsorted) }
    }

    /// Works out the flags with which `stored` was made, unless they are known.
    pub(super) async fn sort(&mut self, stored: &Spec, request: &Request) -> Result<()> {
        let Some(unsorted) = self.unsorted.take() else { return Ok(()) };
        let (mut flags, mut seen) = (Overrides::default(), Overrides::default());
        for (name, Seen { said, env_file }) in &unsorted.variables_seen {
            let listed = serde_json::from_str::<Vec<String>>(said).map(|names| names.join(","));
            let text = listed.unwrap_or_else(|_| said.clone());
            let Some(change) = from_variables::change(name, &text, Path::new(""))? else {
                continue;
            };
            if env_file.is_none() {
                flags.set(change.clone(), from_variables::ENVIRONMENT, Some(text));
            }
            seen.set(change, ORIGIN, None);
        }
        let StackFlags { env, pass_env } = unsorted.stack_flags;
        let passed = pass_env.into_iter().map(Change::PassEnv);
        for change in passed.chain(env.into_iter().map(|(name, value)| Change::Env(name, value))) {
            flags.set(change, ORIGIN, None);
        }

        // Version 1 read a stack otherwise, so what it read may have to stand in for the files.
        let (mut unflagged, flagged) = (stored.clone(), flags.for_stack().env);
        for service in &mut unflagged.services {
            service.env.retain(|name, _| !flagged.contains_key(name));
        }
        let defaults = Settings::over(Settings::defaults(), self.variables()?);
        let restated = match flagged.is_empty() {
            true => None,
            false => self.restated(&unflagged, &flags, request).await.ok(),
        };
        let (mut said, mut is_known) = (defaults.clone(), false);
        for stack in [None, Some(stored), Some(&unflagged), restated.as_ref()] {
            said = defaults.clone();
            is_known = self.read_into(&mut said, &flags, stack).await.is_ok();
            is_known &= said.apply(&seen).is_ok();
            said.spec.policy_files.retain(|file| stored.policy_files.contains(file));
            is_known &= self.base == Base::Defaults || digest(&said)? == unsorted.sources;
            if is_known || !said.is_stack {
                break;
            }
        }

        let differences = differences(&said.spec, stored).into_iter();
        // No file can say these two.
        let is_flag =
            |it: &Change| is_known || matches!(it, Change::Workspace(_) | Change::Port(Some(_)));
        for change in differences.filter(is_flag) {
            let exported = flags.0.get(&change.key()).and_then(|given| given.exported.clone());
            flags.set(change, ORIGIN, exported);
        }
        if self.base == Base::Defaults {
            let Spec { policy_files, env_file, .. } = stored.clone();
            let is_whole = said.apply(&flags).is_ok()
                && Spec { policy_files, env_file, ..said.spec } == *stored;
            if !is_whole {
                (self.base, flags) = (Base::Stored, Overrides::default());
            }
        }
        flags.0.values_mut().for_each(|given| given.is_new = false);
        flags.0.append(&mut self.flags.0);
        self.flags = flags;
        Ok(())
    }

    /// `unflagged`, with what the stack itself says of the names that `--env` set in every service.
    async fn restated(
        &self,
        unflagged: &Spec,
        flags: &Overrides,
        request: &Request,
    ) -> Result<Spec> {
        // Today's reading may refuse the stack without the flags of this command.
        let mut both = Overrides::default();
        request.changes()?.into_iter().for_each(|(change, flag)| both.set(change, flag, None));
        both.0.extend(flags.0.clone());
        let mut today = Settings::over(Settings::defaults(), self.variables()?);
        self.read_into(&mut today, &both, None).await?;

        let (mut restated, flagged) = (unflagged.clone(), flags.for_stack().env);
        for Service { name, env, .. } in today.spec.services {
            if let Some(service) = restated.services.iter_mut().find(|it| it.name == name) {
                service.env.extend(env.into_iter().filter(|(name, _)| flagged.contains_key(name)));
            }
        }
        Ok(restated)
    }

    async fn read_into(
        &self,
        said: &mut Settings,
        flags: &Overrides,
        stack: Option<&Spec>,
    ) -> Result<()> {
        let Base::File(file) = &self.base else { return Ok(()) };
        said.apply_file(file, &flags.for_stack(), stack).await?;
        // For the files that it names, which the digest covers.
        said.apply(&from_variables::in_file(said)?)
    }
}

/// The flags that make `stored` of `said`.
fn differences(said: &Spec, stored: &Spec) -> Vec<Change> {
    let mut all = as_flags(stored);
    let unflagged = as_flags(said);
    all.retain(|change| !unflagged.contains(change));
    all
}

fn as_flags(spec: &Spec) -> Vec<Change> {
    let hosts = HostList { names: spec.egress.clone(), ..HostList::default() };
    let mut changes = vec![
        Change::Ttl(spec.ttl),
        Change::Port(spec.host_port),
        Change::Egress(hosts),
        Change::Memory(spec.limits.memory),
        Change::Cpus(spec.limits.cpus),
        Change::Pids(spec.limits.pids),
    ];
    changes.extend(spec.workspace.clone().map(Change::Workspace));
    changes.extend(spec.pass_env.iter().cloned().map(Change::PassEnv));
    if let [Service { image, command, env, .. }] = &spec.services[..] {
        let literal = |text: &Text| text.literal().map(str::to_owned);
        if matches!(image, Image::Toolbox | Image::Named(_)) {
            changes.extend(image.to_string().parse().map(Change::Image));
        }
        let words = command.as_ref().and_then(|words| words.iter().map(literal).collect());
        changes.extend(words.map(Change::Command));
        changes.extend(
            env.iter().filter_map(|(name, it)| Some(Change::Env(name.clone(), literal(it)?))),
        );
    }
    changes
}

/// Of the spec as version 1 wrote it, and of the keys that were stated.
pub(super) fn digest(settings: &Settings) -> Result<String> {
    let (spec, limits) = (&settings.spec, settings.spec.limits);
    let object = |fields: &[(&str, String)]| {
        let fields = fields.iter().map(|(name, value)| format!("\"{name}\":{value}"));
        format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
    };
    let limits = object(&[
        ("memory", json(&limits.memory)?),
        ("cpus", json(&limits.cpus)?),
        ("pids", json(&limits.pids)?),
        ("tmp", json(&limits.tmp)?),
    ]);
    let spec = object(&[
        ("services", json(&spec.services)?),
        ("ttl", json(&spec.ttl)?),
        ("egress", json(&spec.egress)?),
        ("host_port", json(&spec.host_port)?),
        ("pass_env", json(&spec.pass_env)?),
        ("settings_file", json(&spec.settings_file)?),
        ("policy_files", json(&spec.policy_files)?),
        ("sources", json("")?),
        ("stack_env_files", json(&spec.stack_env_files)?),
        ("env_file", json(&())?),
        ("limits", limits),
        ("workspace", json(&())?),
        ("mounts", json(&spec.mounts)?),
        ("forwards", json(&spec.forwards)?),
        ("secrets", json(&spec.secrets)?),
        ("transparent", json(&spec.transparent)?),
        ("upstream_proxy", json(&spec.upstream_proxy)?),
        ("extra_ca", json(&spec.extra_ca)?),
        ("dns", json(&spec.dns)?),
    ]);
    let stated = settings.origins.iter().filter(|(_, origin)| *origin != DEFAULT);
    let stated = json(&Vec::from_iter(stated.map(|(key, _)| key)))?;
    Ok(format!("{:.32x}", Sha256::digest(format!("[{spec},{stated}]"))))
}
