//! What the `SANDBOX_*` variables, and then the flags, change in a spec.

use std::fmt::Display;
use std::path::{self, Path};
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};

use super::file::Limits;
use super::{PortNumber, Request, Settings, conflicts};
use crate::spec::parse::Parsed;
use crate::spec::{Image, ImageName, ServiceName, Text, hosts};
use crate::ui;

const IMAGE: &str = "SANDBOX_IMAGE";
const TTL: &str = "SANDBOX_TTL";
const PORT: &str = "SANDBOX_PORT";
pub(super) const HOSTS: &str = "SANDBOX_EGRESS_HOSTS";
const VARIABLES: [&str; 4] = [IMAGE, TTL, PORT, HOSTS];

impl Settings {
    pub(super) fn apply_variables(&mut self) -> Result<()> {
        if let Some((image, origin)) = self.variable(IMAGE)? {
            self.set_image(image, &origin)?;
        }
        if let Some((ttl, origin)) = self.variable(TTL)? {
            self.set("ttl", &origin).ttl = ttl;
        }
        if let Some((PortNumber(port), origin)) = self.variable(PORT)? {
            self.set("port", &origin).host_port = Some(port);
        }
        // Unlike the others, it means something when empty: that everything is denied.
        if let Some(found) = self.variables.get(HOSTS) {
            let entry = self.variable(HOSTS)?.unwrap_or_default().0;
            let env_file = self.variables.file().filter(|_| found.origin != "the environment");
            let folder = env_file.and_then(Path::parent).unwrap_or(Path::new("")).to_owned();
            self.set_hosts(&[entry], &folder, &found.origin)?;
        }
        Ok(())
    }

    pub(super) fn warn_of_unknown_variables(&self) {
        let used = || self.spec.pass_env.iter().chain(self.spec.outside_keys());
        for name in self.variables.names_in_file().filter(|name| name.starts_with("SANDBOX_")) {
            if !VARIABLES.contains(&name) && used().all(|other| other.as_str() != name) {
                ui::warn(format!("{name} in .env is none of {}", VARIABLES.join(", ")));
            }
        }
    }

    pub(super) fn apply_flags(&mut self, request: &Request) -> Result<()> {
        let flags = &request.flags;
        if let Some(image) = &flags.image {
            self.set_image(image.clone(), "--image")?;
        }
        if let Some(ttl) = request.ttl {
            self.set("ttl", "--ttl").ttl = ttl;
        }
        if request.port.is_some() {
            self.set("port", "--port").host_port = request.port;
        }
        if !flags.allow.is_empty() {
            self.set_hosts(&flags.allow, Path::new(""), "--allow")?;
        }
        let limits = Limits {
            memory: flags.memory,
            cpus: flags.cpus,
            pids: flags.pids.map(Parsed),
            tmp: None,
        };
        self.apply_limits(limits, |key| format!("--{key}"));
        if let Some(folder) = &flags.workspace {
            self.set("workspace", "--workspace").workspace = Some(path::absolute(folder)?);
        }
        for name in flags.passed_names()? {
            // The flag beats `env`. In a stack, each service keeps what the Compose file gives it.
            if let [only] = &mut self.spec.services[..]
                && only.name == ServiceName::app()
            {
                only.env.retain(|set, text| set != name.as_str() || text.literal().is_none());
            }
            self.set(&format!("pass_env {name}"), "--pass-env").pass_env.insert(name);
        }
        for (name, value) in &flags.env {
            for service in &mut self.set(&format!("env {name}"), "--env").services {
                service.env.insert(name.clone(), value.into());
            }
        }
        match (request.command.as_slice(), self.spec.services.as_mut_slice()) {
            ([], _) => {}
            (words, [service]) => service.command = Some(words.iter().map(Text::from).collect()),
            _ => bail!("a command cannot be given to several services; set it in the Compose file"),
        }
        conflicts::check(&self.spec)
    }

    pub(super) fn apply_limits(&mut self, limits: Limits, origin: impl Fn(&str) -> String) {
        if let Some(memory) = limits.memory {
            self.set("memory", &origin("memory")).limits.memory = memory;
        }
        if let Some(cpus) = limits.cpus {
            self.set("cpus", &origin("cpus")).limits.cpus = cpus;
        }
        if let Some(Parsed(pids)) = limits.pids {
            self.set("pids", &origin("pids")).limits.pids = pids.0;
        }
        if let Some(tmp) = limits.tmp {
            self.set("tmp", &origin("tmp")).limits.tmp = tmp;
        }
    }

    fn set_image(&mut self, name: ImageName, origin: &str) -> Result<()> {
        match self.set("image", origin).services.as_mut_slice() {
            [service] => service.image = Image::named(name),
            _ => bail!(
                "the Compose file has several services, so the image from {origin} has no place"
            ),
        }
        Ok(())
    }

    fn set_hosts(&mut self, entries: &[hosts::Entry], folder: &Path, origin: &str) -> Result<()> {
        let spec = self.set("egress", origin);
        spec.egress = hosts::expand(entries, folder)?;
        spec.policy_files.extend(hosts::files(entries, folder));
        Ok(())
    }

    /// The value and its origin, unless the variable is unset or empty.
    fn variable<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<(T, String)>> {
        let found = self.variables.get(name).filter(|found| !found.value.expose().is_empty());
        let Some(found) = found else { return Ok(None) };
        let value = found.value.expose().parse();
        let value = value.map_err(|error| anyhow!("{}: {name}: {error}", found.origin))?;
        Ok(Some((value, found.origin)))
    }
}
