//! Has Compose validate and merge the checked copy, and reads what it prints.
//!
//! Compose 1.29 leaves out defaults and keeps commands as text; later ones fill in and split.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::raw::Checked;
use super::scope::Scope;
use crate::compose::Compose;
use crate::process;
use crate::spec::parse::{List, ShortOr};

pub(super) async fn resolve(checked: &Checked, scope: &Scope<'_>) -> Result<Model> {
    // In a folder of its own, Compose finds no `.env` either.
    let folder = tempfile::tempdir()?;
    let mut command = Compose::find().await?.command();
    command.current_dir(&folder).args(["-p", "stack"]);
    for (index, file) in checked.files().iter().enumerate() {
        let name = format!("compose-{index}.yaml");
        fs::write(folder.path().join(&name), inert(file)?)?;
        command.args(["-f", &name]);
    }
    command.arg("config");
    let printed = process::output(&mut command).await.map_err(|error| {
        let message = format!("{error:#}").replace(&format!("{}/", folder.path().display()), "");
        anyhow!(scope.readable(&message))
    })?;
    serde_yaml::from_str(&printed.replace("$$", "$")).context("Compose's answer is not understood")
}

#[derive(Deserialize)]
pub(super) struct Model {
    pub(super) services: BTreeMap<String, Service>,
    #[serde(default)]
    pub(super) networks: BTreeMap<String, Option<Network>>,
    #[serde(default)]
    pub(super) configs: BTreeMap<String, File>,
    #[serde(default)]
    pub(super) secrets: BTreeMap<String, File>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Network {
    pub(super) internal: bool,
}

/// A key that got past the check of the raw file would be an error here.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Service {
    pub(super) image: Option<String>,
    pub(super) build: Option<Build>,
    pub(super) entrypoint: Option<Words>,
    pub(super) command: Option<Words>,
    pub(super) working_dir: Option<String>,
    pub(super) user: Option<String>,
    pub(super) stop_signal: Option<String>,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) ports: Vec<Port>,
    /// Services on one network reach all of each other's ports anyway.
    #[serde(rename = "expose")]
    _expose: IgnoredAny,
    pub(super) volumes: Vec<Mount>,
    pub(super) tmpfs: List<String>,
    pub(super) configs: Vec<Grant>,
    pub(super) secrets: Vec<Grant>,
    pub(super) networks: BTreeMap<String, Option<Membership>>,
    pub(super) container_name: Option<String>,
    pub(super) hostname: Option<String>,
    pub(super) links: Vec<String>,
    pub(super) depends_on: BTreeMap<String, Dependency>,
    pub(super) healthcheck: Option<Healthcheck>,
}

pub(super) type Words = ShortOr<Vec<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Build {
    pub(super) context: PathBuf,
    pub(super) dockerfile: Option<PathBuf>,
    pub(super) target: Option<String>,
    #[serde(default)]
    pub(super) args: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Port {
    pub(super) target: u16,
    /// A number, or a range to choose from.
    pub(super) published: Option<String>,
    pub(super) protocol: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Mount {
    #[serde(rename = "type")]
    pub(super) kind: MountKind,
    pub(super) source: Option<String>,
    pub(super) target: String,
    #[serde(default)]
    pub(super) read_only: bool,
    #[serde(default)]
    pub(super) volume: VolumeOptions,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MountKind {
    Bind,
    Volume,
    Tmpfs,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct VolumeOptions {
    pub(super) nocopy: bool,
}

#[derive(Deserialize)]
pub(super) struct Grant {
    pub(super) source: String,
    pub(super) target: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct File {
    pub(super) file: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Membership {
    pub(super) aliases: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Dependency {
    pub(super) condition: String,
}

#[derive(Deserialize)]
pub(super) struct Healthcheck {
    pub(super) test: Option<Words>,
    pub(super) timeout: Option<String>,
}

/// YAML in which every text is quoted and nothing is left to interpolate.
fn inert(tree: &impl Serialize) -> Result<String> {
    let mut yaml = String::new();
    for character in serde_json::to_string(tree)?.chars() {
        match character {
            '$' => yaml.push_str("$$"),
            ' '..='~' => yaml.push(character),
            // JSON allows characters in a string that YAML folds or forbids.
            _ => yaml.push_str(&format!("\\U{:08x}", u32::from(character))),
        }
    }
    Ok(yaml)
}
