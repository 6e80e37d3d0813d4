//! The instance record: a stored format, kept in the state volume. It holds no secret value.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::owner::Owner;
use crate::plan::Launch;
use crate::settings::{Settings, Source, Unsorted};
use crate::spec::{MountPath, ServiceName, Spec, VariableName};
use crate::versioned;

const VERSION: u64 = 2;
const WHAT: &str = "the instance record";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u64,
    pub(crate) spec: Spec,
    pub(crate) source: Source,
    /// The volumes that have had their first content, by their names less the instance's.
    pub(crate) filled: BTreeSet<String>,
    /// Where each service's data was last mounted.
    pub(crate) layouts: BTreeMap<ServiceName, Layout>,
    /// What the app holds in place of each secret.
    pub(crate) placeholders: BTreeMap<VariableName, String>,
    /// It was imported without the settings that reached into another machine.
    pub(crate) needs_settings: bool,
    /// How it was last started. A new start makes another.
    pub(crate) launch: Option<Launch>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) owner: Owner,
    pub(crate) working_dir: String,
    /// Volumes by their names less the instance's, so that the layout holds under another name.
    pub(crate) volumes: BTreeMap<MountPath, String>,
    /// Its home is `/root`. That never changes, or the app would miss what it wrote.
    #[serde(default)]
    pub(crate) lives_in_root: bool,
}

impl Record {
    pub(crate) fn new(spec: Spec) -> Self {
        let placeholders = spec
            .secrets
            .keys()
            .map(|name| (name.clone(), crate::credentials::placeholder()))
            .collect();
        Self {
            version: VERSION,
            spec,
            source: Source::default(),
            filled: BTreeSet::new(),
            layouts: BTreeMap::new(),
            placeholders,
            needs_settings: false,
            launch: None,
        }
    }

    pub(crate) fn of(settings: &Settings) -> Self {
        Self { source: settings.source.clone(), ..Self::new(settings.spec.clone()) }
    }

    /// Notes that the containers of `launch` exist, and so that its volumes have their content.
    pub(crate) fn launched(&mut self, launch: Launch) {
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

    pub(crate) fn parse(text: &[u8]) -> Result<Self> {
        match versioned::parse(WHAT, 1, text) {
            Ok(old) => Self::from_version_1(old).with_context(|| format!("{WHAT} is damaged")),
            Err(_) => versioned::parse(WHAT, VERSION, text),
        }
    }

    fn from_version_1(mut record: Value) -> Result<Self> {
        let spec = &record["spec"];
        let source = Source::of_version_1(&Spec::deserialize(spec)?, Unsorted::deserialize(spec)?);
        (record["version"], record["source"]) = (VERSION.into(), serde_json::to_value(source)?);
        Ok(Self::deserialize(record)?)
    }

    pub(crate) fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub(crate) fn launch(&self) -> Result<&Launch> {
        self.launch.as_ref().context("the instance has not been started yet")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each was written by a release. They must never be edited to make this pass.
    const VERSION_1: &str = include_str!("../../tests/formats/instance-v1.json");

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
        assert_eq!(lost(&stored, &written, ""), ["/spec/sources", "/version"]);
        assert_eq!(written["source"]["unsorted"]["sources"], stored["spec"]["sources"]);
    }

    #[test]
    fn a_later_version_is_refused_and_not_misread() {
        let error = Record::parse(br#"{"version": 3}"#).unwrap_err();
        assert!(error.to_string().contains("version 3"));
    }
}
