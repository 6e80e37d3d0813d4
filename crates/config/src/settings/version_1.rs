//! Version 1 of the record has an instance's settings, but not which of them were flags. It has a
//! digest of what its files said, so while they say the same, the flags are the difference.

use std::path::Path;

use anyhow::Result;
use model::record::{Base, FlagValue, HostList, Overrides, SeenVariable, SettingsSource};
use model::spec::{Image, Service, Spec, StackFlags, Text};
use serde_json::to_string as json;
use sha2::{Digest, Sha256};

use super::file::SettingsFile;
use super::{MergedSettings, StartRequest, from_variables, source};
use crate::stack::ComposeReader;

const ORIGIN: &str = "an earlier flag";

/// Works out the flags with which `stored` was made, unless they are known.
pub(super) async fn find_flags(
    source: &mut SettingsSource,
    stored: &Spec,
    request: &StartRequest,
    compose: ComposeReader,
) -> Result<()> {
    let Some(version_1) = source.version_1.take() else { return Ok(()) };
    let (mut flags, mut seen) = (Overrides::default(), Overrides::default());
    for (name, SeenVariable { said, env_file }) in &version_1.variables_seen {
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
    let StackFlags { env, pass_env } = version_1.stack_flags;
    let passed = pass_env.into_iter().map(FlagValue::PassEnv);
    for change in passed.chain(env.into_iter().map(|(name, value)| FlagValue::Env(name, value))) {
        flags.set(change, ORIGIN, None);
    }

    // Version 1 translated stacks differently, so the digest may match only with the stored
    // services in place of today's reading.
    let (mut unflagged, flagged) = (stored.clone(), flags.for_stack().env);
    for service in &mut unflagged.services {
        service.env.retain(|name, _| !flagged.contains_key(name));
    }
    let defaults = MergedSettings::over(MergedSettings::defaults(), source::variables(source)?);
    let restated = match flagged.is_empty() {
        true => None,
        false => restated(source, &unflagged, &flags, request, compose).await.ok(),
    };
    let (mut said, mut is_known) = (defaults.clone(), false);
    for stack in [None, Some(stored), Some(&unflagged), restated.as_ref()] {
        said = defaults.clone();
        is_known = read_into(source, &mut said, &flags, stack, compose).await.is_ok();
        is_known &= said.apply(&seen).is_ok();
        // Its default was the other one, and no flag sets it.
        said.spec.transparent = stored.transparent;
        said.spec.policy_files.retain(|file| stored.policy_files.contains(file));
        is_known &= source.base == Base::Defaults || digest(&said)? == version_1.sources;
        if is_known || !said.is_stack {
            break;
        }
    }

    let differences = differences(&said.spec, stored).into_iter();
    // If the files have changed, only these two are sure to have been flags, since no file sets
    // them.
    let is_flag = |it: &FlagValue| {
        is_known || matches!(it, FlagValue::Workspace(_) | FlagValue::Port(Some(_)))
    };
    for change in differences.filter(is_flag) {
        let exported = flags.0.get(&change.key()).and_then(|given| given.exported.clone());
        flags.set(change, ORIGIN, exported);
    }
    if source.base == Base::Defaults {
        let Spec { policy_files, env_file, .. } = stored.clone();
        let is_whole =
            said.apply(&flags).is_ok() && Spec { policy_files, env_file, ..said.spec } == *stored;
        if !is_whole {
            (source.base, flags) = (Base::Stored, Overrides::default());
        }
    }
    flags.0.values_mut().for_each(|given| given.is_new = false);
    flags.0.append(&mut source.flags.0);
    source.flags = flags;
    Ok(())
}

/// `unflagged`, with what the stack itself says of the names that `--env` set in every service.
async fn restated(
    source: &SettingsSource,
    unflagged: &Spec,
    flags: &Overrides,
    request: &StartRequest,
    compose: ComposeReader,
) -> Result<Spec> {
    // Today's reading may refuse the stack without the flags of this command.
    let mut both = Overrides::default();
    request.changes()?.into_iter().for_each(|(change, flag)| both.set(change, flag, None));
    both.0.extend(flags.0.clone());
    let mut today = MergedSettings::over(MergedSettings::defaults(), source::variables(source)?);
    read_into(source, &mut today, &both, None, compose).await?;

    let (mut restated, flagged) = (unflagged.clone(), flags.for_stack().env);
    for Service { name, env, .. } in today.spec.services {
        if let Some(service) = restated.services.iter_mut().find(|it| it.name == name) {
            service.env.extend(env.into_iter().filter(|(name, _)| flagged.contains_key(name)));
        }
    }
    Ok(restated)
}

async fn read_into(
    source: &SettingsSource,
    said: &mut MergedSettings,
    flags: &Overrides,
    stack: Option<&Spec>,
    compose: ComposeReader,
) -> Result<()> {
    let Base::File(file) = &source.base else { return Ok(()) };
    said.apply_file(SettingsFile::read(file)?, flags, None, stack, compose).await?;
    // For the files that it names, which the digest covers.
    said.apply(&from_variables::in_file(said)?)
}

/// The flags that turn `said`, the spec from the files alone, into `stored`.
fn differences(said: &Spec, stored: &Spec) -> Vec<FlagValue> {
    let mut all = as_flags(stored);
    let unflagged = as_flags(said);
    all.retain(|change| !unflagged.contains(change));
    all
}

fn as_flags(spec: &Spec) -> Vec<FlagValue> {
    let hosts = HostList { names: spec.egress.clone(), ..HostList::default() };
    let mut changes = vec![
        FlagValue::Ttl(spec.ttl),
        FlagValue::Port(spec.host_port),
        FlagValue::Egress(hosts),
        FlagValue::Memory(spec.limits.memory),
        FlagValue::Cpus(spec.limits.cpus),
        FlagValue::Pids(spec.limits.pids),
    ];
    changes.extend(spec.workspace.clone().map(FlagValue::Workspace));
    changes.extend(spec.pass_env.iter().cloned().map(FlagValue::PassEnv));
    if let [Service { image, command, env, .. }] = &spec.services[..] {
        let literal = |text: &Text| text.literal().map(str::to_owned);
        if matches!(image, Image::Toolbox | Image::Named(_)) {
            changes.extend(image.to_string().parse().map(FlagValue::Image));
        }
        let words = command.as_ref().and_then(|words| words.iter().map(literal).collect());
        changes.extend(words.map(FlagValue::Command));
        changes.extend(
            env.iter().filter_map(|(name, it)| Some(FlagValue::Env(name.clone(), literal(it)?))),
        );
    }
    changes
}

/// Of the spec as version 1 wrote it, and of the keys that were stated.
pub(super) fn digest(settings: &MergedSettings) -> Result<String> {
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
    // Field by field, so that one which a later release adds does not change it.
    let service = |it: &Service| {
        let mut fields = vec![
            ("name", json(&it.name)?),
            ("image", json(&it.image)?),
            ("entrypoint", json(&it.entrypoint)?),
            ("command", json(&it.command)?),
            ("working_dir", json(&it.working_dir)?),
            ("user", json(&it.user)?),
            ("stop_signal", json(&it.stop_signal)?),
            ("env", json(&it.env)?),
            ("ports", json(&it.ports)?),
            ("persist", json(&it.persist)?),
            ("writable", json(&it.writable)?),
            ("volumes", json(&it.volumes)?),
            ("tmpfs", json(&it.tmpfs)?),
            ("files", json(&it.files)?),
            ("networks", json(&it.networks)?),
        ];
        fields.extend(it.offline.then(|| ("offline", true.to_string())));
        fields.push(("aliases", json(&it.aliases)?));
        fields.extend(it.hostname.as_ref().map(json).transpose()?.map(|name| ("hostname", name)));
        fields.extend([
            ("depends_on", json(&it.depends_on)?),
            ("healthcheck", json(&it.healthcheck)?),
        ]);
        anyhow::Ok(object(&fields))
    };
    let services = spec.services.iter().map(service).collect::<Result<Vec<_>>>()?;
    let spec = object(&[
        ("services", format!("[{}]", services.join(","))),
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
    let stated = settings.origins.settings.iter().filter(|(_, origin)| origin.is_some());
    let stated = json(&Vec::from_iter(stated.map(|(key, _)| key)))?;
    Ok(format!("{:.32x}", Sha256::digest(format!("[{spec},{stated}]"))))
}
