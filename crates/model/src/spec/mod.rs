//! An instance's settings once files, variables and flags have been merged.
//!
//! This is a stored format (see [`record`](crate::record)). It holds the names of secrets, never values.

mod agent;
mod names;
mod running;
mod service;
mod text;
mod text_form;
mod units;
mod writable;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use egress_policy::{Hostname, Rule};
use serde::{Deserialize, Serialize};

pub use self::agent::{Agent, Install};
pub use self::names::{ImageName, InstanceName, MountPath, RuntimeName, ServiceName, VariableName};
pub use self::running::{Restart, RunOptions, Ulimit};
pub use self::service::{
    Build, Condition, FileCopy, Healthcheck, Image, NamedVolume, Port, Service,
};
pub use self::text::{DotenvContext, DotenvName, Part, Text};
pub use self::text_form::Parsed;
pub use self::units::{Cpus, Size, Span};
pub use self::writable::WritablePath;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// One service named `app`, unless they came from a Compose file.
    pub services: Vec<Service>,
    /// The files that a stack was read from, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compose_files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    pub ttl: Span,
    /// The hosts as configured. What `allow` and `revoke` changed is stored apart.
    pub egress: BTreeSet<Hostname>,
    /// The host port of the first published port, if the user chose it.
    pub host_port: Option<u16>,
    /// Variables of the operator's that enter every service.
    pub pass_env: BTreeSet<VariableName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings_file: Option<PathBuf>,
    /// Every file that the settings were read from. A sandbox must not be able to change them.
    pub policy_files: BTreeSet<PathBuf>,
    /// The files that a stack names under `env_file`.
    pub stack_env_files: BTreeSet<PathBuf>,
    /// The `.env` that supplied values.
    pub env_file: Option<PathBuf>,
    /// `None` where no service gets a value of a stack's `.env`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dotenv: Option<DotenvContext>,
    pub limits: Limits,
    /// What runs the app's code. `None` is the platform's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<RuntimeName>,
    pub workspace: Option<PathBuf>,
    /// Paths in the workspace that travel though git ignores them, as the user wrote them.
    #[serde(default)]
    pub include: BTreeSet<PathBuf>,
    /// The `Host` headers that a published port serves, beside loopback's.
    #[serde(default)]
    pub port_hosts: BTreeSet<String>,
    #[serde(default)]
    pub build_network: BuildNetwork,
    pub mounts: Vec<HostMount>,
    pub forwards: BTreeMap<ServiceName, Forward>,
    pub secrets: BTreeMap<VariableName, BTreeSet<Hostname>>,
    /// Headers that a secret is filled into, beside those that carry credentials. In lower case.
    #[serde(default)]
    pub secret_headers: BTreeMap<VariableName, BTreeSet<String>>,
    /// The secrets whose values came from a program. See [`Spec::variable_of`].
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub given_secrets: BTreeSet<VariableName>,
    /// The only requests that these hosts are sent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<Hostname, Vec<Rule>>,
    /// A connection to an unlisted host waits for `allow` or `revoke`.
    #[serde(default)]
    pub ask: bool,
    pub transparent: bool,
    pub upstream_proxy: Option<UpstreamProxy>,
    /// PEM certificates.
    pub extra_ca: Option<String>,
    pub dns: Vec<Ipv4Addr>,
}

/// The `--env` and `--pass-env` flags with which a stack is resolved.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StackFlags {
    pub env: BTreeMap<String, String>,
    pub pass_env: BTreeSet<VariableName>,
}

/// What each service may use.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Size,
    pub cpus: Cpus,
    pub pids: u32,
    /// The size of each tmpfs.
    pub tmp: Size,
    /// What its volumes may hold together.
    #[serde(default = "Limits::default_disk")]
    pub disk: Size,
}

/// What the steps of a build may reach.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BuildNetwork {
    /// Any public host, on ports 80 and 443.
    #[default]
    Public,
    Listed(BTreeSet<Hostname>),
    /// Whatever `docker build` would reach.
    Open,
}

/// A folder of the host, mounted read-only into every service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostMount {
    pub from: PathBuf,
    pub to: MountPath,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    /// A name or address on the LAN. `None` is the engine's host.
    pub host: Option<String>,
    pub port: u16,
    pub token: Option<Token>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// The app's variable that receives the token.
    pub env: VariableName,
    /// The operator's variable that holds the signing key.
    pub key: VariableName,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamProxy {
    pub host: String,
    pub port: u16,
    /// The settings file whose URL holds credentials. They are read from it at each start.
    pub credentials_in: Option<PathBuf>,
    /// The variables that a URL with credentials refers to.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secret_variables: BTreeSet<VariableName>,
}

impl std::fmt::Display for Forward {
    /// As the `to` key spells it.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host.as_deref().unwrap_or("host"), self.port)
    }
}

impl Limits {
    fn default_disk() -> Size {
        Size::mebibytes(20 << 10)
    }
}

impl Spec {
    /// The defaults of `start`.
    pub fn instance(services: Vec<Service>) -> Self {
        Self {
            services,
            compose_files: Vec::new(),
            agent: None,
            ttl: Span::from_secs(3600),
            egress: BTreeSet::new(),
            host_port: None,
            pass_env: BTreeSet::new(),
            settings_file: None,
            policy_files: BTreeSet::new(),
            stack_env_files: BTreeSet::new(),
            env_file: None,
            dotenv: None,
            limits: Limits {
                memory: Size::mebibytes(2048),
                cpus: Cpus::whole(2),
                pids: 256,
                tmp: Size::mebibytes(256),
                disk: Limits::default_disk(),
            },
            runtime: None,
            workspace: None,
            include: BTreeSet::new(),
            port_hosts: BTreeSet::new(),
            build_network: BuildNetwork::default(),
            mounts: Vec::new(),
            forwards: BTreeMap::new(),
            secrets: BTreeMap::new(),
            secret_headers: BTreeMap::new(),
            given_secrets: BTreeSet::new(),
            rules: BTreeMap::new(),
            ask: false,
            transparent: true,
            upstream_proxy: None,
            extra_ca: None,
            dns: Vec::new(),
        }
    }

    /// The defaults of `run` and `mcp`.
    pub fn one_off(services: Vec<Service>) -> Self {
        let limits = Limits {
            memory: Size::mebibytes(512),
            cpus: Cpus::whole(1),
            pids: 100,
            tmp: Size::mebibytes(64),
            disk: Limits::default_disk(),
        };
        Self { limits, ..Self::instance(services) }
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.forwards.values().filter_map(|forward| forward.token.as_ref())
    }

    /// The operator's variables whose values must stay outside every app.
    pub fn outside_keys(&self) -> impl Iterator<Item = &VariableName> {
        self.secrets.keys().chain(self.tokens().map(|token| &token.key))
    }

    /// Where the value of one of those is. A program's key has a variable apart, since the operator's
    /// of the same name would be somebody else's key.
    pub fn variable_of(&self, key: &VariableName) -> VariableName {
        if self.given_secrets.contains(key) { key.as_given() } else { key.clone() }
    }

    pub fn drop_secret(&mut self, name: &VariableName) {
        self.secrets.remove(name);
        self.secret_headers.remove(name);
        self.given_secrets.remove(name);
    }

    /// Every host that is granted at the outset: one with a secret or rules is allowed too.
    pub fn hosts(&self) -> BTreeSet<Hostname> {
        self.egress.iter().chain(self.intercepted_hosts()).cloned().collect()
    }

    /// Those for which `egress` ends TLS.
    pub fn intercepted_hosts(&self) -> impl Iterator<Item = &Hostname> {
        self.secrets.values().flatten().chain(self.rules.keys())
    }

    /// Whether the app must trust more than its image's roots.
    pub fn has_own_roots(&self) -> bool {
        self.extra_ca.is_some() || self.intercepted_hosts().next().is_some()
    }
}
