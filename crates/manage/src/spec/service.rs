//! One app container's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use wire::Secret;

use super::{ImageName, MountPath, ServiceName, Span, VariableName};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Service {
    pub(crate) name: ServiceName,
    pub(crate) image: Image,
    /// As in Compose, giving an entrypoint also drops the image's command.
    pub(crate) entrypoint: Option<Vec<Text>>,
    pub(crate) command: Option<Vec<Text>>,
    pub(crate) working_dir: Option<String>,
    /// `user[:group]`, by name or number. Root stands for uid 1000.
    pub(crate) user: Option<String>,
    pub(crate) stop_signal: Option<String>,
    pub(crate) env: BTreeMap<String, Text>,
    /// `None` leaves it to the image, whose port is published if it exposes exactly one.
    pub(crate) ports: Option<Vec<Port>>,
    pub(crate) persist: BTreeSet<MountPath>,
    pub(crate) writable: BTreeSet<MountPath>,
    pub(crate) volumes: Vec<Volume>,
    pub(crate) tmpfs: BTreeSet<MountPath>,
    pub(crate) files: Vec<FileCopy>,
    /// The internal networks that it joins; at least one.
    pub(crate) networks: BTreeSet<ServiceName>,
    /// The stack's file gives it internal networks alone, so `egress` serves it nothing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) offline: bool,
    /// Names that it answers to, beside its own.
    pub(crate) aliases: BTreeSet<String>,
    /// Some servers name their data after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<ServiceName>,
    pub(crate) depends_on: BTreeMap<ServiceName, Condition>,
    /// `None` leaves it to the image.
    pub(crate) healthcheck: Option<Healthcheck>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Image {
    Demo,
    Toolbox,
    Named(ImageName),
    Build(Build),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Build {
    /// An absolute path.
    pub(crate) context: PathBuf,
    /// Relative to the context.
    pub(crate) dockerfile: Option<PathBuf>,
    pub(crate) target: Option<String>,
    pub(crate) args: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) app: u16,
    /// The host port to try first. If it is taken, the next free one is used.
    pub(crate) preferred: Option<u16>,
}

/// A volume that is known by name, so that several services can mount it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Volume {
    pub(crate) name: ServiceName,
    pub(crate) path: MountPath,
    pub(crate) read_only: bool,
    /// It begins empty, and not as the image's content.
    pub(crate) hides_image: bool,
    /// A host folder that fills it once.
    pub(crate) seed: Option<PathBuf>,
}

/// A read-only copy of a host file, taken anew at each start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileCopy {
    pub(crate) from: PathBuf,
    pub(crate) to: MountPath,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Condition {
    Started,
    Healthy,
    Completed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Healthcheck {
    /// Empty turns the image's check off.
    pub(crate) argv: Vec<Text>,
    pub(crate) timeout: Span,
}

/// Text that may refer to `pass_env` variables, so that it can be stored without their values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Text {
    Literal(String),
    Parts(Vec<Part>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Part {
    Literal(String),
    Variable { variable: VariableName },
}

impl Service {
    pub(crate) fn new(name: ServiceName, image: Image) -> Self {
        Self {
            name,
            image,
            entrypoint: None,
            command: None,
            working_dir: None,
            user: None,
            stop_signal: None,
            env: BTreeMap::new(),
            ports: None,
            persist: BTreeSet::new(),
            writable: BTreeSet::new(),
            volumes: Vec::new(),
            tmpfs: BTreeSet::new(),
            files: Vec::new(),
            networks: BTreeSet::from([ServiceName::default_network()]),
            offline: false,
            aliases: BTreeSet::new(),
            hostname: None,
            depends_on: BTreeMap::new(),
            healthcheck: None,
        }
    }
}

impl Image {
    pub(crate) fn named(name: ImageName) -> Self {
        if name.as_str() == "toolbox" { Self::Toolbox } else { Self::Named(name) }
    }
}

impl std::fmt::Display for Image {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Demo => formatter.write_str("the built-in demo"),
            Self::Toolbox => formatter.write_str("toolbox"),
            Self::Named(name) => name.fmt(formatter),
            Self::Build(build) => write!(formatter, "built from {}", build.context.display()),
        }
    }
}

impl Text {
    pub(crate) fn literal(&self) -> Option<&str> {
        match self {
            Self::Literal(text) => Some(text),
            Self::Parts(_) => None,
        }
    }

    /// The text with the values filled in. As in Compose, an unset variable is empty.
    pub(crate) fn fill(&self, values: &BTreeMap<String, Secret>) -> String {
        let parts = match self {
            Self::Literal(text) => return text.clone(),
            Self::Parts(parts) => parts.iter(),
        };
        parts
            .map(|part| match part {
                Part::Literal(text) => text,
                Part::Variable { variable } => {
                    values.get(variable.as_str()).map_or("", Secret::expose)
                }
            })
            .collect()
    }
}

impl<T: Into<String>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::Literal(text.into())
    }
}
