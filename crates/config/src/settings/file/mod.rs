//! The shape of `sandbox.yaml`.

mod checks;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};
use egress_policy::{Hostname, Rule};
use model::spec::{
    Cpus, ImageName, MountPath, RuntimeName, ServiceName, Size, Span, Token, VariableName,
    WritablePath,
};
use serde::Deserialize;

use super::endpoints::{ForwardDestination, PortHost, PortNumber};
use crate::parse::{
    Environment, ListElement, OneOrMany, Parsed, PlainCommand, Several, ShortOr, Switch, UniqueMap,
    yaml, yes_or_no,
};
use crate::{hosts, text_file};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "settings such as `image: my-app`")]
pub(super) struct SettingsFile {
    pub(super) image: Option<ImageName>,
    pub(super) build: Option<ShortOr<BuildSection>>,
    pub(super) compose: Option<ShortOr<Vec<PathBuf>, PathBuf>>,
    pub(super) command: Option<ShortOr<Vec<String>, PlainCommand>>,
    pub(super) port: Option<Parsed<PortNumber>>,
    pub(super) port_hosts: Several<PortHost>,
    pub(super) ttl: Option<Span>,
    pub(super) workspace: Option<String>,
    pub(super) include: Several<PathBuf>,
    pub(super) egress: Option<OneOrMany<Parsed<hosts::HostEntry>>>,
    pub(super) env: Environment,
    pub(super) pass_env: Several<VariableName>,
    #[serde(deserialize_with = "yes_or_no")]
    pub(super) pass_dotenv: bool,
    pub(super) persist: Several<MountPath>,
    pub(super) writable: Several<WritablePath>,
    pub(super) limits: Option<LimitsSection>,
    pub(super) runtime: Option<RuntimeName>,
    pub(super) services: UniqueMap<ServiceName, ServiceSection>,
    pub(super) mounts: OneOrMany<MountSection>,
    pub(super) forwards: UniqueMap<ServiceName, ForwardSection>,
    pub(super) secrets: UniqueMap<VariableName, SecretHosts>,
    pub(super) rules: UniqueMap<RuledHost, Several<Rule>>,
    #[serde(deserialize_with = "yes_or_no")]
    pub(super) ask: bool,
    pub(super) transparent: Option<Parsed<Switch>>,
    /// Read as plain text, since a complaint about it must not quote its password.
    pub(super) upstream_proxy: Option<String>,
    pub(super) extra_ca: Option<String>,
    pub(super) dns: Several<Ipv4Addr>,
    #[serde(skip)]
    pub(super) source: SourceText,
    #[serde(skip)]
    pub(super) is_an_agents: bool,
}

/// For errors that are found only after the file was parsed.
#[derive(Default)]
pub(super) struct SourceText {
    path: PathBuf,
    text: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with `context`")]
pub(super) struct BuildSection {
    pub(super) context: PathBuf,
    pub(super) dockerfile: Option<PathBuf>,
    pub(super) target: Option<String>,
    pub(super) args: Option<BuildArguments>,
    pub(super) egress: Option<OneOrMany<Parsed<hosts::HostEntry>>>,
    pub(super) network: Option<NetworkSetting>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum NetworkSetting {
    Open,
}

/// Compose takes build arguments as a mapping or as a list of `K=V`.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a mapping, or a list of K=V")]
pub(super) enum BuildArguments {
    List(Vec<String>),
    Map(BTreeMap<String, serde_yaml::Value>),
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {memory: 2g}")]
pub(super) struct LimitsSection {
    pub(super) memory: Option<Size>,
    pub(super) cpus: Option<Cpus>,
    pub(super) pids: Option<Parsed<Pids>>,
    pub(super) tmp: Option<Size>,
    pub(super) disk: Option<Size>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {writable: [/var/log]}")]
pub(super) struct ServiceSection {
    pub(super) user: Option<String>,
    pub(super) persist: Several<MountPath>,
    pub(super) writable: Several<WritablePath>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {from: ./docs, to: /opt/docs}")]
pub(super) struct MountSection {
    pub(super) from: String,
    pub(super) to: MountPath,
    #[serde(default, deserialize_with = "yes_or_no")]
    pub(super) optional: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {to: \"host:4208\"}")]
pub(super) struct ForwardSection {
    pub(super) to: Parsed<ForwardDestination>,
    pub(super) token: Option<Token>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {hosts: [api.example.com]}")]
pub(super) struct SecretHosts {
    pub(super) hosts: OneOrMany<Parsed<hosts::HostEntry>>,
    #[serde(default)]
    pub(super) headers: Several<HeaderName>,
}

/// A key of `rules`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct RuledHost(pub(super) Hostname);

/// In lower case.
#[derive(Debug)]
pub(super) struct HeaderName(pub(super) String);

/// A process limit that leaves room for the supervisor. To Docker, zero is no limit at all.
#[derive(Debug, Clone, Copy)]
pub struct Pids(pub(super) u32);

impl SettingsFile {
    /// How many of `image`, `build` and `compose` it has.
    pub(super) fn apps_named(&self) -> usize {
        let given = [self.image.is_some(), self.built().is_some(), self.compose.is_some()];
        given.into_iter().filter(|given| *given).count()
    }

    /// A `build` that names nothing to build says how a stack's builds or an agent's install go.
    pub(super) fn built(&self) -> Option<&ShortOr<BuildSection>> {
        let is_for_others = self.build_options().is_some_and(|build| {
            let BuildSection { context, dockerfile, target, args, egress: _, network: _ } = build;
            let names_nothing =
                *context == PathBuf::new() && dockerfile.is_none() && target.is_none();
            names_nothing && (self.is_an_agents || self.compose.is_some() && args.is_none())
        });
        self.build.as_ref().filter(|_| !is_for_others)
    }

    pub(super) fn build_options(&self) -> Option<&BuildSection> {
        match &self.build {
            Some(ShortOr::Long(build)) => Some(build),
            _ => None,
        }
    }

    /// Its lists of hosts, and its `extra_ca`.
    pub(super) fn granting_files(&self, folder: &Path) -> BTreeSet<PathBuf> {
        let lists = self.secrets.0.values().map(|secret| &secret.hosts).chain(&self.egress);
        let lists = lists.chain(self.build_options().and_then(|build| build.egress.as_ref()));
        let mut files = hosts::files(lists.flat_map(|list| &list.0).map(|entry| &entry.0), folder);
        files.extend(self.extra_ca.iter().filter(|it| !is_pem(it)).map(|name| folder.join(name)));
        files
    }

    /// Where its paths start.
    pub(super) fn folder(&self) -> &Path {
        self.source.path.parent().unwrap_or(&self.source.path)
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path)?;
        let file: Option<Self> =
            yaml::from_str(&text).map_err(|error| anyhow!("{}:{error}", path.display()))?;
        Ok(Self { source: SourceText { path: path.to_owned(), text }, ..file.unwrap_or_default() })
    }
}

/// Whether `extra_ca` holds the certificates themselves, and not their file's name.
pub(super) fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN ")
}

impl SourceText {
    /// `None` for the empty settings of an instance that has no file.
    pub(super) fn path(&self) -> Option<&Path> {
        Some(self.path.as_path()).filter(|path| *path != Path::new(""))
    }

    pub(super) fn origin(&self) -> String {
        self.path.display().to_string()
    }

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

impl TryFrom<String> for RuledHost {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        hosts::one(&text).map(Self)
    }
}

impl fmt::Display for RuledHost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl ListElement for Rule {
    fn begins(_rest: &str) -> bool {
        false
    }
}

impl ListElement for HeaderName {}

impl FromStr for HeaderName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text is left out of the message, since it may be a header with its key.
        ensure!(
            text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it)),
            "expected a header's name alone, such as X-Custom"
        );
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl FromStr for Pids {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.parse().ok().filter(|count| (16..=4_194_304).contains(count));
        count.map(Self).with_context(|| format!("{text:?} is not a process limit of 16 or more"))
    }
}
