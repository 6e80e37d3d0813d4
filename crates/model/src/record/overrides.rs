//! Single settings that beat the file: flags, and `SANDBOX_*` variables. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use egress_policy::Hostname;
use serde::{Deserialize, Serialize};

use crate::spec::{
    Cpus, DotenvName, Image, ImageName, RuntimeName, ServiceName, Size, Span, Spec, StackFlags,
    Text, VariableName, WritablePath,
};

/// At most one for each setting, by its [key](Change::key).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides(pub BTreeMap<String, Override>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub change: FlagValue,
    pub origin: String,
    /// What the environment's variable for this setting said then. Only another value replaces this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exported: Option<String>,
    /// It was given to this very command.
    #[serde(skip)]
    pub is_new: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlagValue {
    Image(ImageName),
    Command(Vec<String>),
    Ttl(Span),
    /// `None` is any free one.
    Port(Option<u16>),
    Egress(HostList),
    Memory(Size),
    Cpus(Cpus),
    Pids(u32),
    Disk(Size),
    Runtime(RuntimeName),
    Workspace(PathBuf),
    Include(BTreeSet<PathBuf>),
    Env(String, String),
    PassEnv(VariableName),
    Secret(VariableName, BTreeSet<Hostname>),
    /// With its headers. Its value came from a program, and no variable may stand in for it.
    GivenSecret(VariableName, BTreeSet<Hostname>, BTreeSet<String>),
    /// No app runs, as in a one-off.
    Idle,
    Ask(bool),
    /// `None` is the only service.
    Writable(Option<ServiceName>, WritablePath),
    Compose(NamedStack),
    /// A value for `${NAME}` in a stack, which reaches only the places that name it.
    StackVariable(String, String),
    /// The folder whose files a stack may use.
    Project(PathBuf),
    /// `None` is every name.
    PassDotenv(Option<BTreeSet<DotenvName>>),
    /// The code of the settings that the operator has seen with values of `.env` in them.
    Seen(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedStack {
    pub files: Vec<PathBuf>,
    /// Where the command was given.
    pub folder: PathBuf,
}

/// What the operator lets a stack take from `.env`.
#[derive(Debug, Clone, Default)]
pub struct DotenvConsent {
    pub is_for_all: bool,
    pub names: BTreeSet<DotenvName>,
    pub seen: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostList {
    pub names: BTreeSet<Hostname>,
    /// Each `@FILE`, with what it last said.
    pub files: BTreeMap<PathBuf, BTreeSet<Hostname>>,
}

impl Overrides {
    pub fn set(&mut self, change: FlagValue, origin: &str, exported: Option<String>) {
        let given = Override { change, origin: origin.to_owned(), exported, is_new: true };
        self.0.insert(given.change.key(), given);
    }

    pub fn for_stack(&self) -> StackFlags {
        let mut flags = StackFlags::default();
        for given in self.0.values() {
            match &given.change {
                FlagValue::Env(name, value) => flags.env.extend([(name.clone(), value.clone())]),
                FlagValue::PassEnv(name) => flags.pass_env.extend([name.clone()]),
                _ => {}
            }
        }
        flags
    }

    /// Those for which the app gets a placeholder.
    pub fn secrets(&self) -> impl Iterator<Item = &VariableName> {
        self.0.values().filter_map(|given| match &given.change {
            FlagValue::Secret(name, _) => Some(name),
            FlagValue::GivenSecret(name, ..) if given.is_new => Some(name),
            _ => None,
        })
    }

    pub fn stack(&self) -> Option<&NamedStack> {
        self.0.values().find_map(|given| match &given.change {
            FlagValue::Compose(stack) => Some(stack),
            _ => None,
        })
    }

    pub fn stack_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.0.values().filter_map(|given| match &given.change {
            FlagValue::StackVariable(name, value) => Some((name.clone(), value.clone())),
            _ => None,
        })
    }

    pub fn project(&self) -> Option<&PathBuf> {
        self.0.values().find_map(|given| match &given.change {
            FlagValue::Project(folder) => Some(folder),
            _ => None,
        })
    }

    pub fn dotenv_consent(&self) -> DotenvConsent {
        let mut consent = DotenvConsent::default();
        for given in self.0.values() {
            match &given.change {
                FlagValue::PassDotenv(None) => consent.is_for_all = true,
                FlagValue::PassDotenv(Some(names)) => consent.names.clone_from(names),
                FlagValue::Seen(code) => consent.seen = Some(code.clone()),
                _ => {}
            }
        }
        consent
    }
}

impl Override {
    pub fn described(&self) -> String {
        if self.is_new { self.origin.clone() } else { format!("{}, remembered", self.origin) }
    }
}

impl FlagValue {
    /// The name of the setting. `--env` and `--pass-env` are two ways to set one variable.
    pub fn key(&self) -> String {
        match self {
            Self::Image(_) => "image",
            Self::Command(_) | Self::Idle => "command",
            Self::Ttl(_) => "ttl",
            Self::Port(_) => "port",
            Self::Egress(_) => "egress",
            Self::Memory(_) => "memory",
            Self::Cpus(_) => "cpus",
            Self::Pids(_) => "pids",
            Self::Disk(_) => "disk",
            Self::Runtime(_) => "runtime",
            Self::Workspace(_) => "workspace",
            Self::Include(_) => "include",
            Self::Compose(_) => "compose",
            Self::Project(_) => "project",
            Self::StackVariable(name, _) => return format!("stack variable {name}"),
            Self::PassDotenv(_) => "pass_dotenv",
            Self::Seen(_) => "seen",
            Self::Ask(_) => "ask",
            Self::Secret(name, _) | Self::GivenSecret(name, ..) => return secret_key(name),
            Self::Writable(None, path) => return format!("writable {path}"),
            Self::Writable(Some(service), path) => return format!("writable {service}:{path}"),
            Self::Env(name, _) => return variable_key(name),
            Self::PassEnv(name) => return variable_key(name.as_str()),
        }
        .to_owned()
    }

    pub fn apply(self, spec: &mut Spec) -> Result<()> {
        match (self, spec.services.as_mut_slice()) {
            (Self::Image(name), [only]) => {
                (only.image, only.is_never_pulled) = (Image::named(name), false);
            }
            (Self::Image(_), _) => {
                bail!("the Compose file has several services, so an image has no place")
            }
            (Self::Command(words), [only]) => {
                only.command = Some(words.iter().map(Text::from).collect())
            }
            (Self::Idle, [only]) => {
                (only.entrypoint, only.command) = (Some(Vec::new()), None);
                only.ports = Some(Vec::new());
            }
            (Self::Command(_) | Self::Idle, _) => {
                bail!("a command cannot be given to several services; set it in the Compose file")
            }
            // These take effect as the stack is read.
            (Self::Compose(_) | Self::PassDotenv(_) | Self::Seen(_), _) => {}
            (Self::StackVariable(..) | Self::Project(_), _) => {}
            (Self::Ttl(ttl), _) => spec.ttl = ttl,
            (Self::Port(port), _) => spec.host_port = port,
            (Self::Egress(HostList { names, files }), _) => {
                spec.egress = names.iter().chain(files.values().flatten()).cloned().collect();
                spec.policy_files.extend(files.into_keys());
            }
            (Self::Secret(name, hosts), _) => {
                spec.given_secrets.remove(&name);
                spec.secrets.insert(name, hosts);
            }
            (Self::GivenSecret(name, hosts, headers), _) => {
                spec.secret_headers.insert(name.clone(), headers);
                spec.secret_headers.retain(|_, headers| !headers.is_empty());
                spec.given_secrets.insert(name.clone());
                spec.secrets.insert(name, hosts);
            }
            (Self::Ask(asks), _) => spec.ask = asks,
            (Self::Memory(size), _) => spec.limits.memory = size,
            (Self::Cpus(cpus), _) => spec.limits.cpus = cpus,
            (Self::Pids(count), _) => spec.limits.pids = count,
            (Self::Disk(size), _) => spec.limits.disk = size,
            (Self::Runtime(name), _) => spec.runtime = Some(name),
            (Self::Workspace(folder), _) => spec.workspace = Some(folder),
            (Self::Include(paths), _) => spec.include = paths,
            (Self::Writable(None, path), [only]) => only.make_writable(&path),
            (Self::Writable(None, path), _) => {
                bail!("the Compose file has several services; name one, as in web:{path}")
            }
            (Self::Writable(Some(name), path), services) => {
                let service = services.iter_mut().find(|service| service.name == name);
                service
                    .with_context(|| format!("there is no service `{name}`"))?
                    .make_writable(&path);
            }
            (Self::Env(name, value), services) => {
                for service in services {
                    service.env.insert(name.clone(), Text::from(&value));
                }
            }
            (Self::PassEnv(name), services) => {
                // The flag beats `env`. In a stack, each service keeps what the Compose file gives it.
                if let [only] = services
                    && only.name == ServiceName::app()
                {
                    only.env.retain(|set, text| set != name.as_str() || text.literal().is_none());
                }
                spec.pass_env.insert(name);
            }
        }
        Ok(())
    }
}

pub fn secret_key(name: &VariableName) -> String {
    format!("secret {name}")
}

pub fn variable_key(name: &str) -> String {
    format!("variable {name}")
}
