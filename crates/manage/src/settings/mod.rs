//! Merges settings: flags beat the environment, which beats `.env`, which beats `sandbox.yaml`.

mod conflicts;
pub(crate) mod dotenv;
mod endpoints;
mod file;
mod flags;
mod from_file;
pub(crate) mod grants;
pub(crate) mod shown;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};

pub(crate) use self::endpoints::PortNumber;
use self::file::File;
pub(crate) use self::flags::{Flags, assignment};
pub(crate) use self::from_file::proxy_credentials;
pub(crate) use self::variables::Variables;
use crate::spec::parse::Parsed;
use crate::spec::{Image, ImageName, Limits, Service, ServiceName, Span, Spec, Text, hosts};

/// Everything on the command line of `start` that shapes the spec.
#[derive(Debug, Clone, Default)]
pub(crate) struct Request {
    pub(crate) flags: Flags,
    pub(crate) ttl: Option<Span>,
    pub(crate) port: Option<u16>,
    pub(crate) command: Vec<String>,
    pub(crate) no_config: bool,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) spec: Spec,
    pub(crate) variables: Variables,
    /// Whether the app was named anew, and is not the one in the stored settings.
    pub(crate) is_new: bool,
    /// Where each setting came from that did not come from `base_origin`.
    origins: BTreeMap<String, String>,
    base_origin: String,
}

const FILE_NAMES: [&str; 2] = ["sandbox.yaml", "sandbox.yml"];

impl Settings {
    /// For `start`. A file or an image begins from the defaults; other settings adjust `stored`.
    pub(crate) async fn for_instance(request: &Request, stored: Option<&Spec>) -> Result<Self> {
        let found = FILE_NAMES.map(PathBuf::from).into_iter().find(|path| path.exists());
        let path = request.flags.file.clone().or(found.filter(|_| !request.no_config));
        let path = path.map(std::path::absolute).transpose()?;
        let beside = path.as_ref().map(|path| path.with_file_name(".env"));
        let env_file = beside.map_or_else(|| std::path::absolute(".env"), Ok)?;
        let variables =
            if request.no_config { Variables::default() } else { Variables::with_file(&env_file)? };

        let image = chosen_image(&request.flags, &variables)?;
        let stored = stored.filter(|_| path.is_none() && image.is_none());
        let mut settings = match stored {
            Some(stored) => Self::stored(stored, variables),
            None => {
                let defaults = Spec::instance(vec![Service::new(ServiceName::app(), Image::Demo)]);
                Self::new(defaults, path.as_deref(), image, &request.flags, variables).await?
            }
        };
        settings.apply(request)?;
        if let Some(stored) = stored.filter(|_| !request.no_config) {
            settings.variables = settings.variables.or_those_of(stored)?;
        }
        settings.spec.env_file = settings.variables.file().map(Path::to_owned);
        Ok(settings)
    }

    /// For `run` and `mcp`, which read no file but the one given with `-f`.
    pub(crate) async fn for_one_off(flags: &Flags) -> Result<Self> {
        let path = flags.file.as_ref().map(std::path::absolute).transpose()?;
        let variables = Variables::default();
        let image = chosen_image(flags, &variables)?;
        let defaults = Spec::one_off(vec![Service::new(ServiceName::app(), Image::Toolbox)]);
        let mut settings = Self::new(defaults, path.as_deref(), image, flags, variables).await?;
        settings.apply(&Request { flags: flags.clone(), ..Request::default() })?;
        if settings.spec.services.len() > 1 {
            bail!("a command runs in one container, and the Compose file has several services");
        }
        Ok(settings)
    }

    pub(crate) fn stored(spec: &Spec, variables: Variables) -> Self {
        let (origins, base_origin) = (BTreeMap::new(), "stored settings".to_owned());
        Self { spec: spec.clone(), variables, is_new: false, origins, base_origin }
    }

    pub(crate) fn origin(&self, key: &str) -> &str {
        self.origins.get(key).unwrap_or(&self.base_origin)
    }

    async fn new(
        mut spec: Spec,
        path: Option<&Path>,
        image: Option<(Image, String)>,
        flags: &Flags,
        variables: Variables,
    ) -> Result<Self> {
        let mut origins = BTreeMap::new();
        let mut base_origin = "default".to_owned();
        if let Some(path) = path {
            let mut file = File::read(path)?;
            base_origin = path.display().to_string();
            let unset = [("ttl", file.ttl.is_none()), ("limits", file.limits.is_none())];
            let unset = unset.into_iter().filter(|(_, unset)| *unset);
            origins.extend(unset.map(|(key, _)| (key.to_owned(), "default".to_owned())));
            file.pass_env.0.extend(passed_names(flags)?);
            let folder = path.parent().unwrap_or(path);
            if let Some(own) = from_file::image(&file, folder).context(base_origin.clone())? {
                spec.services[0].image = own;
            }
            if let Some(compose) = &file.compose {
                if let Some((_, origin)) = &image {
                    bail!(
                        "{base_origin} names a Compose file, so the image from {origin} has no place"
                    );
                }
                spec.services =
                    from_file::stack(&folder.join(compose), folder, &file, flags, &variables)
                        .await?;
            }
            from_file::apply(file, path, &variables, &mut spec)
                .with_context(|| format!("{base_origin} has a wrong setting"))?;
        }
        if let Some((image, origin)) = image {
            spec.services[0].image = image;
            origins.insert("image".to_owned(), origin);
        }
        Ok(Self { spec, variables, is_new: true, origins, base_origin })
    }

    fn apply(&mut self, request: &Request) -> Result<()> {
        let flags = &request.flags;
        if let Some(ttl) = self.choose("ttl", request.ttl, "--ttl", "SANDBOX_TTL")? {
            self.spec.ttl = ttl;
        }
        let port = request.port.map(PortNumber);
        if let Some(port) = self.choose("port", port, "--port", "SANDBOX_PORT")? {
            self.spec.host_port = Some(port.0);
        }
        self.apply_hosts(&flags.allow)?;

        let limits = file::Limits {
            memory: flags.memory,
            cpus: flags.cpus,
            pids: flags.pids.map(Parsed),
            tmp: None,
        };
        if apply_limits(limits, &mut self.spec.limits) {
            self.origins.insert("limits".to_owned(), "flags".to_owned());
        }
        if let Some(folder) = &flags.workspace {
            self.spec.workspace = Some(std::path::absolute(folder)?);
            self.origins.insert("workspace".to_owned(), "--workspace".to_owned());
        }
        self.spec.pass_env.extend(passed_names(flags)?);
        for (name, value) in &flags.env {
            for service in &mut self.spec.services {
                service.env.insert(name.clone(), value.into());
            }
            self.origins.insert(format!("env {name}"), "--env".to_owned());
        }
        match (request.command.as_slice(), self.spec.services.as_mut_slice()) {
            ([], _) => {}
            (words, [service]) => service.command = Some(words.iter().map(Text::from).collect()),
            _ => bail!("a command cannot be given to several services; set it in the Compose file"),
        }
        conflicts::check(&self.spec)
    }

    /// An empty SANDBOX_EGRESS_HOSTS is a list too: it denies everything.
    fn apply_hosts(&mut self, allowed: &[hosts::Entry]) -> Result<()> {
        let (entries, folder, origin) = if !allowed.is_empty() {
            (allowed.to_vec(), Path::new(""), "--allow".to_owned())
        } else if let Some(found) = self.variables.get("SANDBOX_EGRESS_HOSTS") {
            let entry = parse("SANDBOX_EGRESS_HOSTS", found.value.expose(), &found.origin)?;
            let beside = self.variables.file().filter(|_| found.origin != "the environment");
            (vec![entry], beside.and_then(Path::parent).unwrap_or(Path::new("")), found.origin)
        } else {
            return Ok(());
        };
        self.spec.egress = hosts::expand(&entries, folder)?;
        self.spec.policy_files.extend(hosts::files(&entries, folder));
        self.origins.insert("egress".to_owned(), origin);
        Ok(())
    }

    fn choose<T: FromStr<Err: Display>>(
        &mut self,
        key: &str,
        given: Option<T>,
        flag: &str,
        variable: &str,
    ) -> Result<Option<T>> {
        let chosen = first_given(given, flag, variable, &self.variables)?;
        Ok(chosen.map(|(value, origin)| {
            self.origins.insert(key.to_owned(), origin);
            value
        }))
    }
}

fn chosen_image(flags: &Flags, variables: &Variables) -> Result<Option<(Image, String)>> {
    let name =
        first_given::<ImageName>(flags.image.clone(), "--image", "SANDBOX_IMAGE", variables)?;
    Ok(name.map(|(name, origin)| (Image::named(name), origin)))
}

/// The flag's value, or else the variable's unless that is empty, with its origin.
fn first_given<T: FromStr<Err: Display>>(
    given: Option<T>,
    flag: &str,
    variable: &str,
    variables: &Variables,
) -> Result<Option<(T, String)>> {
    if let Some(value) = given {
        return Ok(Some((value, flag.to_owned())));
    }
    let found = variables.get(variable).filter(|found| !found.value.expose().is_empty());
    found
        .map(|found| Ok((parse(variable, found.value.expose(), &found.origin)?, found.origin)))
        .transpose()
}

fn parse<T: FromStr<Err: Display>>(variable: &str, text: &str, origin: &str) -> Result<T> {
    text.parse().map_err(|error| anyhow!("{origin}: {variable}: {error}"))
}

/// Checked here and not by clap, which would quote a value typed in place of a name.
fn passed_names(flags: &Flags) -> Result<Vec<crate::spec::VariableName>> {
    flags.pass_env.iter().map(|name| name.parse().context("--pass-env is wrong")).collect()
}

/// Returns whether any limit was given.
fn apply_limits(given: file::Limits, limits: &mut Limits) -> bool {
    let file::Limits { memory, cpus, pids, tmp } = given;
    *limits = Limits {
        memory: memory.unwrap_or(limits.memory),
        cpus: cpus.unwrap_or(limits.cpus),
        pids: pids.map_or(limits.pids, |pids| pids.0.0),
        tmp: tmp.unwrap_or(limits.tmp),
    };
    memory.is_some() || cpus.is_some() || pids.is_some() || tmp.is_some()
}
