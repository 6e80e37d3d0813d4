//! What the flags change in a spec.

use std::path::{self, Path};

use anyhow::{Result, bail};

use super::file::Limits;
use super::{Request, Settings, conflicts};
use crate::spec::parse::Parsed;
use crate::spec::{Image, ImageName, ServiceName, Text, hosts};

impl Settings {
    pub(super) fn apply_flags(&mut self, request: &Request) -> Result<()> {
        let flags = &request.flags;
        self.forget_overruled(request);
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

    pub(super) fn set_image(&mut self, name: ImageName, origin: &str) -> Result<()> {
        match self.set("image", origin).services.as_mut_slice() {
            [service] => service.image = Image::named(name),
            _ => bail!(
                "the Compose file has several services, so the image from {origin} has no place"
            ),
        }
        Ok(())
    }

    pub(super) fn set_hosts(
        &mut self,
        entries: &[hosts::Entry],
        folder: &Path,
        origin: &str,
    ) -> Result<()> {
        let spec = self.set("egress", origin);
        spec.egress = hosts::expand(entries, folder)?;
        spec.policy_files.extend(hosts::files(entries, folder));
        Ok(())
    }
}
