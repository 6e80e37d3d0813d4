//! Single settings that beat the file: flags, and `SANDBOX_*` variables. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail};
use egress_policy::Hostname;
use serde::{Deserialize, Serialize};

use crate::spec::{
    Cpus, Image, ImageName, ServiceName, Size, Span, Spec, StackFlags, Text, VariableName, hosts,
};

/// At most one for each setting, by its [key](Change::key).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Overrides(pub(super) BTreeMap<String, Override>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Override {
    pub(super) change: Change,
    pub(super) origin: String,
    /// What the environment's variable for this setting said then. Only another value replaces this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) exported: Option<String>,
    /// It was given to this very command.
    #[serde(skip)]
    pub(super) is_new: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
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
    Workspace(PathBuf),
    Include(BTreeSet<PathBuf>),
    Env(String, String),
    PassEnv(VariableName),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HostList {
    pub(super) names: BTreeSet<Hostname>,
    /// Each `@FILE`, with what it last said.
    pub(super) files: BTreeMap<PathBuf, BTreeSet<Hostname>>,
}

impl Overrides {
    pub(super) fn set(&mut self, change: Change, origin: &str, exported: Option<String>) {
        let given = Override { change, origin: origin.to_owned(), exported, is_new: true };
        self.0.insert(given.change.key(), given);
    }

    /// Reads each `@FILE` again. Where one is gone, what it last said holds.
    pub(super) fn refresh(&mut self) -> Result<()> {
        for given in self.0.values_mut() {
            let Change::Egress(list) = &mut given.change else { continue };
            for (path, names) in list.files.iter_mut().filter(|(path, _)| path.is_file()) {
                *names = read_hosts(path)?;
            }
        }
        Ok(())
    }

    pub(super) fn for_stack(&self) -> StackFlags {
        let mut flags = StackFlags::default();
        for given in self.0.values() {
            match &given.change {
                Change::Env(name, value) => flags.env.extend([(name.clone(), value.clone())]),
                Change::PassEnv(name) => flags.pass_env.extend([name.clone()]),
                _ => {}
            }
        }
        flags
    }
}

impl Override {
    pub(super) fn described(&self) -> String {
        if self.is_new { self.origin.clone() } else { format!("{}, remembered", self.origin) }
    }
}

impl Change {
    /// The name of the setting. `--env` and `--pass-env` are two ways to set one variable.
    pub(super) fn key(&self) -> String {
        match self {
            Self::Image(_) => "image",
            Self::Command(_) => "command",
            Self::Ttl(_) => "ttl",
            Self::Port(_) => "port",
            Self::Egress(_) => "egress",
            Self::Memory(_) => "memory",
            Self::Cpus(_) => "cpus",
            Self::Pids(_) => "pids",
            Self::Disk(_) => "disk",
            Self::Workspace(_) => "workspace",
            Self::Include(_) => "include",
            Self::Env(name, _) => return variable_key(name),
            Self::PassEnv(name) => return variable_key(name.as_str()),
        }
        .to_owned()
    }

    pub(super) fn apply(self, spec: &mut Spec) -> Result<()> {
        match (self, spec.services.as_mut_slice()) {
            (Self::Image(name), [only]) => only.image = Image::named(name),
            (Self::Image(_), _) => {
                bail!("the Compose file has several services, so an image has no place")
            }
            (Self::Command(words), [only]) => {
                only.command = Some(words.iter().map(Text::from).collect())
            }
            (Self::Command(_), _) => {
                bail!("a command cannot be given to several services; set it in the Compose file")
            }
            (Self::Ttl(ttl), _) => spec.ttl = ttl,
            (Self::Port(port), _) => spec.host_port = port,
            (Self::Egress(HostList { names, files }), _) => {
                spec.egress = names.iter().chain(files.values().flatten()).cloned().collect();
                spec.policy_files.extend(files.into_keys());
            }
            (Self::Memory(size), _) => spec.limits.memory = size,
            (Self::Cpus(cpus), _) => spec.limits.cpus = cpus,
            (Self::Pids(count), _) => spec.limits.pids = count,
            (Self::Disk(size), _) => spec.limits.disk = size,
            (Self::Workspace(folder), _) => spec.workspace = Some(folder),
            (Self::Include(paths), _) => spec.include = paths,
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

impl HostList {
    /// A relative `@FILE` is looked for in `folder`.
    pub(super) fn read(entries: &[hosts::Entry], folder: &Path) -> Result<Self> {
        let names = entries.iter().flat_map(|entry| entry.names.clone()).collect();
        let mut list = Self { names, ..Self::default() };
        for file in entries.iter().flat_map(|entry| &entry.files) {
            let (names, path) =
                (read_hosts(&folder.join(file))?, path::absolute(folder.join(file))?);
            if is_lasting(&path) {
                list.files.insert(path, names);
            } else {
                list.names.extend(names);
            }
        }
        Ok(list)
    }
}

/// A pipe, or a name such as /dev/stdin, will stand for something else next time.
pub(super) fn is_lasting(path: &Path) -> bool {
    path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc")
}

pub(super) fn variable_key(name: &str) -> String {
    format!("variable {name}")
}

fn read_hosts(file: &Path) -> Result<BTreeSet<Hostname>> {
    let mut entry = hosts::Entry::default();
    entry.files.push(file.to_owned());
    hosts::expand([&entry], Path::new(""))
}
