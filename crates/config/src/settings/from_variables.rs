//! The settings that the `SANDBOX_*` variables give.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use model::record::{FlagValue, HostList, Overrides};
use model::spec::Service;
use report::events;

use super::{MergedSettings, PortNumber};
use crate::environment;
use crate::variables::{HOSTS, PORT_VARIABLE, VARIABLES};

pub(super) const ENVIRONMENT: &str = "the environment";

/// What the `.env` says.
pub(super) fn in_file(settings: &MergedSettings) -> Result<Overrides> {
    let variables = &settings.variables;
    let mut overrides = Overrides::default();
    let folder = variables.file().and_then(Path::parent).unwrap_or(Path::new(""));
    for (name, _) in VARIABLES {
        if name == PORT_VARIABLE && settings.stack_variables.contains(name) {
            continue;
        }
        let Some((text, origin)) = variables.setting(name) else { continue };
        let change = change(name, text, folder).with_context(|| format!("{origin}: {name}"))?;
        change.into_iter().for_each(|change| overrides.set(change, &origin, None));
    }
    Ok(overrides)
}

/// Takes each exported variable as a flag, but only if it has changed since that setting was last
/// given. So an old export does not undo a later flag.
pub(super) fn add_exported(flags: &mut Overrides) -> Result<()> {
    for (name, key) in VARIABLES {
        // `--compose` names the app too, and a flag beats the environment.
        let is_named = key == "image" && flags.stack().is_some();
        let Some(text) = exported(key).filter(|_| !is_named) else { continue };
        if flags.0.get(key).is_none_or(|given| given.exported.as_ref() != Some(&text)) {
            let change = change(name, &text, Path::new(""));
            let change = change.with_context(|| format!("{ENVIRONMENT}: {name}"))?;
            change.into_iter().for_each(|it| flags.set(it, ENVIRONMENT, Some(text.clone())));
        }
    }
    Ok(())
}

/// What the environment says of the setting with this key.
pub(super) fn exported(key: &str) -> Option<String> {
    let (name, _) = VARIABLES.iter().find(|(_, its_key)| *its_key == key)?;
    environment::var(name).or_else(|| environment::var(&name.to_ascii_lowercase()))
}

pub(super) fn warn_of_unknown(
    MergedSettings { variables, spec, stack_variables, .. }: &MergedSettings,
) {
    let known = VARIABLES.map(|(name, _)| name);
    let granted = spec.pass_env.iter().chain(spec.outside_keys()).map(|name| name.as_str());
    let in_stack = spec.services.iter().flat_map(Service::dotenv_names).map(|it| &it.name);
    let used: BTreeSet<_> =
        granted.chain(in_stack.chain(stack_variables).map(String::as_str)).collect();
    for name in variables.names_in_file() {
        let upper = name.to_ascii_uppercase();
        let is_unknown = upper.starts_with("SANDBOX_") && !known.contains(&upper.as_str());
        if is_unknown && !used.contains(name) {
            events::warn(format!("{name} in .env is none of {}", known.join(", ")));
        }
    }
}

pub(super) fn change(name: &str, text: &str, folder: &Path) -> Result<Option<FlagValue>> {
    Ok(Some(match name {
        // Unlike the others, it means something when empty: that everything is denied.
        HOSTS if text.is_empty() => FlagValue::Egress(HostList::default()),
        HOSTS => FlagValue::Egress(super::host_lists::read(&[parse(text)?], folder)?),
        _ if text.is_empty() => return Ok(None),
        "SANDBOX_IMAGE" => FlagValue::Image(parse(text)?),
        "SANDBOX_TTL" => FlagValue::Ttl(parse(text)?),
        _ => FlagValue::Port(Some(parse::<PortNumber>(text)?.0)),
    }))
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T> {
    text.parse().map_err(|error| anyhow!("{error}"))
}
