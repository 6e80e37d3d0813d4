//! Where an instance's settings come from. It is stored, so that a later start asks the same places.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::overrides::{NamedStack, Overrides};
use crate::spec::{InstanceName, Spec, StackFlags};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingsSource {
    pub base: Base,
    /// Where its `.env` is, or would be.
    pub env_file: Option<PathBuf>,
    pub flags: Overrides,
    /// What runs unless the file or a flag names an app.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<FoundApp>,
    /// It outlasts `--reset`, as the volumes of a stack's binds are named after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_place: Option<StackPlace>,
    #[serde(default, alias = "unsorted", skip_serializing_if = "Option::is_none")]
    pub version_1: Option<Version1Settings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentSource>,
}

/// It marks an instance of `manage agent`, whose `.env` gives values and no settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentSource {
    pub preset: InstanceName,
    /// Whether the user's own instructions and settings are copied in.
    pub brings: bool,
}

/// What the `.env` and the flags are applied to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    Defaults,
    File(PathBuf),
    /// The settings that it last had, such as those of an import.
    #[default]
    Stored,
}

/// It is settled at the first start, so that no file which appears later changes the kind of app.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FoundApp {
    /// The folder's Compose file.
    Stack(PathBuf),
    /// The folder's Dockerfile.
    Dockerfile(PathBuf),
    /// A Compose file that was given in place of a settings file.
    Named(NamedStack),
}

/// Where a stack lies. All paths are real ones.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StackPlace {
    /// That of its Compose file.
    pub folder: PathBuf,
    /// The folder of its settings, or the one in which the user stood.
    pub base: PathBuf,
    /// It may read all of this one.
    pub root: PathBuf,
}

/// What a record of version 1 has in place of its flags. The first start works them out from this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version1Settings {
    /// A digest of what its files said. An import has none.
    pub sources: String,
    #[serde(default)]
    pub variables_seen: BTreeMap<String, SeenVariable>,
    #[serde(default)]
    pub stack_flags: StackFlags,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SeenVariable {
    pub said: String,
    /// `None` is the environment.
    pub env_file: Option<PathBuf>,
}

impl SettingsSource {
    pub fn of_version_1(spec: &Spec, version_1: Version1Settings) -> Self {
        let file = spec.settings_file.clone();
        let beside = file.as_ref().map(|file| file.with_file_name(".env"));
        let env_file = spec.env_file.clone().or(beside);
        if version_1.sources.is_empty() {
            return Self { env_file, ..Self::default() };
        }
        let base = file.map_or(Base::Defaults, Base::File);
        Self { base, env_file, version_1: Some(version_1), ..Self::default() }
    }
}
