//! One app container's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{DotenvName, ImageName, MountPath, Part, RunOptions, ServiceName, Span, Text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: ServiceName,
    pub image: Image,
    /// A missing image is an error, and is not pulled.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_never_pulled: bool,
    /// As in Compose, giving an entrypoint also drops the image's command.
    pub entrypoint: Option<Vec<Text>>,
    pub command: Option<Vec<Text>>,
    pub working_dir: Option<String>,
    /// `user[:group]`, by name or number. Root stands for uid 1000.
    pub user: Option<String>,
    pub stop_signal: Option<String>,
    pub env: BTreeMap<String, Text>,
    /// `None` leaves it to the image, whose port is published if it exposes exactly one.
    pub ports: Option<Vec<Port>>,
    pub persist: BTreeSet<MountPath>,
    pub writable: BTreeSet<MountPath>,
    /// It gets a throwaway layer over its whole image.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub writable_root: bool,
    pub volumes: Vec<NamedVolume>,
    pub tmpfs: BTreeSet<MountPath>,
    pub files: Vec<FileCopy>,
    /// The internal networks that it joins; at least one.
    pub networks: BTreeSet<ServiceName>,
    /// The stack's file gives it internal networks alone, so `egress` serves it nothing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub offline: bool,
    /// Names that it answers to, beside its own.
    pub aliases: BTreeSet<String>,
    /// Some servers name their data after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hostname: Option<ServiceName>,
    pub depends_on: BTreeMap<ServiceName, Condition>,
    /// `None` leaves it to the image.
    pub healthcheck: Option<Healthcheck>,
    #[serde(default, skip_serializing_if = "RunOptions::is_default")]
    pub running: RunOptions,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Image {
    Demo,
    Toolbox,
    Named(ImageName),
    Build(Build),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    /// An absolute path.
    pub context: PathBuf,
    /// Relative to the context.
    pub dockerfile: Option<PathBuf>,
    /// The Dockerfile's text, where the Compose file holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<String>,
    pub target: Option<String>,
    pub args: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub app: u16,
    /// The host port to try first. If it is taken, the next free one is used.
    pub preferred: Option<u16>,
}

/// A volume that is known by name, so that several services can mount it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedVolume {
    pub name: ServiceName,
    pub path: MountPath,
    pub read_only: bool,
    /// It begins empty, and not as the image's content.
    pub hides_image: bool,
    /// A host folder that fills it once.
    pub seed: Option<PathBuf>,
}

/// A read-only copy of a host file, taken anew at each start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileCopy {
    pub from: PathBuf,
    pub to: MountPath,
    /// Takes the place of the file's own. `from` is then the Compose file that states it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Started,
    Healthy,
    Completed,
}

/// What is `None` is left to the image, and then to Docker's defaults.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Healthcheck {
    /// Empty turns the image's check off.
    pub argv: Option<Vec<Text>>,
    pub timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_period: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_interval: Option<Span>,
}

impl Service {
    pub fn new(name: ServiceName, image: Image) -> Self {
        Self {
            name,
            image,
            is_never_pulled: false,
            entrypoint: None,
            command: None,
            working_dir: None,
            user: None,
            stop_signal: None,
            env: BTreeMap::new(),
            ports: None,
            persist: BTreeSet::new(),
            writable: BTreeSet::new(),
            writable_root: false,
            volumes: Vec::new(),
            tmpfs: BTreeSet::new(),
            files: Vec::new(),
            networks: BTreeSet::from([ServiceName::default_network()]),
            offline: false,
            aliases: BTreeSet::new(),
            hostname: None,
            depends_on: BTreeMap::new(),
            healthcheck: None,
            running: RunOptions::default(),
        }
    }

    /// Every part of its variables, its command and its health check.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        let check = self.healthcheck.iter().flat_map(|check| &check.argv);
        let words = self.entrypoint.iter().chain(&self.command).chain(check).flatten();
        self.env.values().chain(words).flat_map(Text::parts)
    }

    pub fn dotenv_names(&self) -> impl Iterator<Item = &DotenvName> {
        self.parts()
            .filter_map(|part| if let Part::Dotenv(name) = part { Some(name) } else { None })
    }
}

impl Healthcheck {
    /// Docker merges a container's check with its image's field by field.
    pub fn over(self, image: Self) -> Self {
        Self {
            argv: self.argv.or(image.argv),
            timeout: self.timeout.or(image.timeout),
            interval: self.interval.or(image.interval),
            retries: self.retries.or(image.retries),
            start_period: self.start_period.or(image.start_period),
            start_interval: self.start_interval.or(image.start_interval),
        }
    }

    /// Empty if there is nothing to run.
    pub fn words(&self) -> &[Text] {
        self.argv.as_deref().unwrap_or_default()
    }
}

impl Image {
    pub fn named(name: ImageName) -> Self {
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
