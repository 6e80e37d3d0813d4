//! The instance record: a stored format, kept in the state volume. It holds no secret value.

mod origins;
mod overrides;
mod source;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::origins::Origins;
pub use self::overrides::{
    DotenvConsent, FlagValue, HostList, NamedStack, Override, Overrides, secret_key, variable_key,
};
pub use self::source::{
    AgentSource, Base, FoundApp, SeenVariable, SettingsSource, StackPlace, Version1Settings,
};
use crate::plan::Launch;
use crate::spec::{MountPath, ServiceName, Spec, VariableName};
use crate::{Owner, versioned};

/// Raise it, with a step in [`Record::parse`], for any change that a released `manage` would misread or
/// could not read. It then asks for an upgrade.
const VERSION: u64 = 3;
const WHAT: &str = "the instance record";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    pub spec: Spec,
    pub source: SettingsSource,
    /// As of the last start. `None` after an import, and if that start did not note them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origins: Option<Origins>,
    /// The volumes that have had their first content, by their names less the instance's.
    pub filled: BTreeSet<String>,
    /// Where each service's data was last mounted.
    pub layouts: BTreeMap<ServiceName, Layout>,
    /// What the app holds in place of each secret.
    pub placeholders: BTreeMap<VariableName, String>,
    /// It was imported without the settings that reached into another machine.
    pub needs_settings: bool,
    /// How it was last started. A new start makes another.
    pub launch: Option<Launch>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    pub owner: Owner,
    pub working_dir: String,
    /// Volumes by their names less the instance's, so that the layout holds under another name.
    pub volumes: BTreeMap<MountPath, String>,
    /// Its home is `/root`. That never changes, or the app would miss what it wrote.
    #[serde(default)]
    pub lives_in_root: bool,
}

impl Record {
    pub fn new(spec: Spec) -> Self {
        Self {
            version: VERSION,
            spec,
            source: SettingsSource::default(),
            origins: None,
            filled: BTreeSet::new(),
            layouts: BTreeMap::new(),
            placeholders: BTreeMap::new(),
            needs_settings: false,
            launch: None,
        }
    }

    pub fn of(spec: &Spec, source: &SettingsSource) -> Self {
        Self { source: source.clone(), ..Self::new(spec.clone()) }
    }

    /// Notes that the containers of `launch` exist, and so that its volumes have their content.
    pub fn launched(&mut self, launch: Launch) {
        let prefix = launch.plan.name.resource("");
        let short = |name: &String| name.strip_prefix(&prefix).unwrap_or(name).to_owned();
        let lasting = launch.plan.volumes.iter().filter(|volume| !volume.kind.is_transient());
        self.filled =
            lasting.map(|volume| &volume.name).chain(&launch.placement.filled).map(short).collect();
        for service in &launch.plan.services {
            let volumes =
                service.volumes.iter().map(|mount| (mount.path.clone(), short(&mount.volume)));
            self.layouts.insert(
                service.name.clone(),
                Layout {
                    owner: service.owner,
                    working_dir: service.working_dir.clone(),
                    volumes: volumes.collect(),
                    lives_in_root: service.lives_in_root,
                },
            );
        }
        self.launch = Some(launch);
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let version = versioned::of(WHAT, VERSION, text)?;
        let migrated = || {
            let mut record: Value = serde_json::from_slice(text)?;
            if version < 2 {
                add_source(&mut record)?;
            }
            if version < 3 {
                set_backend_apart(&mut record);
            }
            anyhow::Ok(Self { version: VERSION, ..Self::deserialize(&record)? })
        };
        migrated().with_context(|| format!("{WHAT} is damaged"))
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub fn launch(&self) -> Result<&Launch> {
        self.launch.as_ref().context("the instance has not been started yet")
    }
}

fn add_source(record: &mut Value) -> Result<()> {
    let spec = &record["spec"];
    let source = SettingsSource::of_version_1(
        &Spec::deserialize(spec)?,
        Version1Settings::deserialize(spec)?,
    );
    record["source"] = serde_json::to_value(source)?;
    Ok(())
}

/// Before version 3, a placement also held Docker's names for things. The back end gets the whole of
/// it, and we keep the subnets.
fn set_backend_apart(record: &mut Value) {
    let Some(Value::Object(placement)) = record.pointer_mut("/launch/placement") else { return };
    let whole = Value::from(placement.clone());
    let internal = whole["internal"].as_object().into_iter().flatten();
    placement.extend([
        ("internal".to_owned(), internal.map(|(name, it)| (name, it["subnet"].clone())).collect()),
        ("uplink".to_owned(), whole["uplink"]["subnet"].clone()),
    ]);
    placement.insert("backend".to_owned(), whole);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each was written by a release. They must never be edited to make this pass.
    const VERSION_1: &str = include_str!("../../../manage/tests/formats/instance-v1.json");

    /// The places at which `now` does not say what `stored` did.
    fn lost(stored: &Value, now: &Value, at: &str) -> Vec<String> {
        let inner = |key: String, part, now| lost(part, now, &format!("{at}/{key}"));
        match stored {
            Value::Object(fields) => {
                fields.iter().flat_map(|(key, part)| inner(key.clone(), part, &now[key])).collect()
            }
            Value::Array(items) if now.as_array().map(Vec::len) == Some(items.len()) => {
                let items = items.iter().enumerate();
                items
                    .flat_map(|(index, part)| inner(index.to_string(), part, &now[index]))
                    .collect()
            }
            _ if stored == now => Vec::new(),
            _ => vec![at.to_owned()],
        }
    }

    #[test]
    fn a_record_of_version_1_opens_whole() {
        let written = Record::parse(VERSION_1.as_bytes()).unwrap().to_json().unwrap();
        assert_eq!(Record::parse(written.as_bytes()).unwrap().to_json().unwrap(), written);
        let [written, stored] = [&*written, VERSION_1].map(|text| text.parse::<Value>().unwrap());
        let moved = lost(&stored, &written, "");
        let moved: Vec<_> =
            moved.iter().filter(|at| !at.starts_with("/launch/placement/")).collect();
        assert_eq!(moved, ["/spec/sources", "/version"]);
        assert_eq!(written["source"]["version_1"]["sources"], stored["spec"]["sources"]);
        let placement = &stored["launch"]["placement"];
        let expected = serde_json::json!({
            "deadline": placement["deadline"],
            "wiring": "bridges",
            "internal": {"default": "10.213.254.64/28"},
            "uplink": "10.213.75.208/28",
            "host_ports": [5432],
            "filled": placement["filled"],
            "backend": placement,
        });
        assert_eq!(written["launch"]["placement"], expected);
    }

    #[test]
    fn a_later_version_is_refused_and_not_misread() {
        let error = Record::parse(br#"{"version": 4}"#).unwrap_err();
        assert!(error.to_string().contains("version 4"));
    }
}
