//! The shape of `sandbox.yaml`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};
use serde::Deserialize;

use super::endpoints::{ForwardTarget, PortNumber};
use crate::spec::parse::{CommandLine, List, Parsed, ShortOr, UniqueMap};
use crate::spec::{
    Cpus, ImageName, MountPath, ServiceName, Size, Span, Token, VariableName, hosts,
};
use crate::text_file;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "settings such as `image: my-app`")]
pub(super) struct File {
    pub(super) image: Option<ImageName>,
    pub(super) build: Option<ShortOr<Build>>,
    pub(super) compose: Option<PathBuf>,
    pub(super) command: Option<ShortOr<Vec<String>, CommandLine>>,
    pub(super) port: Option<Parsed<PortNumber>>,
    pub(super) ttl: Option<Span>,
    pub(super) egress: Option<List<Parsed<hosts::Entry>>>,
    pub(super) env: UniqueMap<VariableName, String>,
    pub(super) pass_env: List<VariableName>,
    pub(super) persist: List<MountPath>,
    pub(super) writable: List<MountPath>,
    pub(super) limits: Option<Limits>,
    pub(super) services: UniqueMap<ServiceName, Service>,
    pub(super) mounts: List<Mount>,
    pub(super) forwards: UniqueMap<ServiceName, Forward>,
    pub(super) secrets: UniqueMap<VariableName, SecretHosts>,
    pub(super) transparent: bool,
    /// Read as plain text, since a complaint about it must not quote its password.
    pub(super) upstream_proxy: Option<String>,
    pub(super) extra_ca: Option<PathBuf>,
    pub(super) dns: List<Parsed<Ipv4Addr>>,
    #[serde(skip)]
    pub(super) source: Source,
}

/// For errors that are found only after the file was parsed.
#[derive(Default)]
pub(super) struct Source {
    path: PathBuf,
    text: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with `context`")]
pub(super) struct Build {
    pub(super) context: PathBuf,
    pub(super) dockerfile: Option<PathBuf>,
    pub(super) target: Option<String>,
    pub(super) args: Option<Arguments>,
}

/// Compose takes build arguments as a mapping or as a list of `K=V`.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a mapping, or a list of K=V")]
pub(super) enum Arguments {
    List(Vec<String>),
    Map(BTreeMap<String, serde_yaml::Value>),
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {memory: 2g}")]
pub(super) struct Limits {
    pub(super) memory: Option<Size>,
    pub(super) cpus: Option<Cpus>,
    pub(super) pids: Option<Parsed<Pids>>,
    pub(super) tmp: Option<Size>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {writable: [/var/log]}")]
pub(super) struct Service {
    pub(super) user: Option<String>,
    pub(super) persist: List<MountPath>,
    pub(super) writable: List<MountPath>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {from: ./docs, to: /opt/docs}")]
pub(super) struct Mount {
    pub(super) from: String,
    pub(super) to: MountPath,
    #[serde(default)]
    pub(super) optional: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {to: \"host:4208\"}")]
pub(super) struct Forward {
    pub(super) to: Parsed<ForwardTarget>,
    pub(super) token: Option<Token>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {hosts: [api.example.com]}")]
pub(super) struct SecretHosts {
    pub(super) hosts: List<Parsed<hosts::Entry>>,
}

/// A process limit that leaves room for the supervisor. To Docker, zero is no limit at all.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pids(pub(super) u32);

impl File {
    /// How many of `image`, `build` and `compose` it has.
    pub(super) fn apps_named(&self) -> usize {
        let given = [self.image.is_some(), self.build.is_some(), self.compose.is_some()];
        given.into_iter().filter(|given| *given).count()
    }

    /// Its lists of hosts, and its `extra_ca`.
    pub(super) fn granting_files(&self, folder: &Path) -> BTreeSet<PathBuf> {
        let lists = self.secrets.0.values().map(|secret| &secret.hosts).chain(&self.egress);
        let mut files = hosts::files(lists.flat_map(|list| &list.0).map(|entry| &entry.0), folder);
        files.extend(self.extra_ca.iter().map(|name| folder.join(name)));
        files
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path)?;
        let file = serde_yaml::from_str::<Option<Self>>(&text).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            let message = error.to_string();
            let indented_by_tab = text.lines().nth(line - 1).is_some_and(|l| l.starts_with('\t'));
            let problem = if indented_by_tab {
                "YAML is indented with spaces, and this line has a tab"
            } else {
                message.split(" at line ").next().unwrap_or_default()
            };
            anyhow!("{}:{line}: {problem}", path.display())
        })?;
        Ok(Self { source: Source { path: path.to_owned(), text }, ..file.unwrap_or_default() })
    }
}

impl Source {
    /// Runs `check`, and gives its error the line of the top-level `key`.
    pub(super) fn at<T>(&self, key: &str, check: impl FnOnce() -> Result<T>) -> Result<T> {
        check().with_context(|| {
            let names = self.text.lines().map(|line| line.split(':').next().unwrap_or_default());
            let mut names = names.map(|name| name.trim_end().trim_matches(['"', '\'']));
            let line = names.position(|name| name == key).map(|index| format!(":{}", index + 1));
            format!("{}{}: `{key}` is wrong", self.path.display(), line.unwrap_or_default())
        })
    }
}

impl FromStr for Pids {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.parse().ok().filter(|count| (16..=4_194_304).contains(count));
        count.map(Self).with_context(|| format!("{text:?} is not a process limit of 16 or more"))
    }
}
