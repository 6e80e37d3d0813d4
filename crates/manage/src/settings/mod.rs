//! Merges settings: flags beat the environment, which beats `.env`, which beats `sandbox.yaml`.

mod conflicts;
pub(crate) mod dotenv;
mod endpoints;
mod file;
mod flags;
mod from_file;
mod from_flags;
mod from_variables;
pub(crate) mod grants;
mod in_folder;
pub(crate) mod shown;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use sha2::{Digest, Sha256};

pub(crate) use self::endpoints::PortNumber;
use self::file::File;
pub(crate) use self::flags::{Flags, assignment};
pub(crate) use self::from_file::proxy_credentials;
pub(crate) use self::in_folder::{granting_files, password_files};
pub(crate) use self::variables::Variables;
use crate::spec::{Image, Service, ServiceName, Span, Spec, StackFlags};
use crate::ui;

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
    /// Whether the spec began as the instance's stored one.
    pub(crate) is_stored: bool,
    /// Whether a settings file is at hand, and so the folders that it builds from.
    pub(crate) has_file: bool,
    /// Where each setting came from that did not come from `base_origin`.
    origins: BTreeMap<String, String>,
    base_origin: String,
    /// What was changed in a stack, as a note for the user.
    rewrites: Option<String>,
}

const FILE_NAMES: [&str; 2] = ["sandbox.yaml", "sandbox.yml"];
const STORED: &str = "stored settings";
const DEFAULT: &str = "default";

impl Settings {
    /// For `start`, with the settings that the instance has `stored`, if any.
    pub(crate) async fn for_instance(request: &Request, stored: Option<&Spec>) -> Result<Self> {
        let flags = &request.flags;
        let found = FILE_NAMES.map(PathBuf::from).into_iter().find(|path| path.exists());
        let path = flags.file.clone().or(found.filter(|_| !request.no_config));
        let env_file = path::absolute(
            path.as_deref().unwrap_or(FILE_NAMES[0].as_ref()).with_file_name(".env"),
        )?;
        let variables =
            if request.no_config { Variables::default() } else { Variables::with_file(&env_file)? };
        let defaults = Spec::instance(vec![Service::new(ServiceName::app(), Image::Demo)]);
        let read = async |flags: &StackFlags| {
            Self::read(defaults.clone(), path.as_deref(), flags, variables.clone()).await
        };

        // Only under the flags that it had can a stack's files say the same as they did.
        let (stored, given) = (stored.filter(|_| flags.image.is_none()), flags.for_stack()?);
        let mut unchanged = None;
        if let Some(stored) = stored.filter(|it| flags.file.is_none() && !it.stack_flags.is_empty())
        {
            let mut both = stored.stack_flags.clone();
            both.env.retain(|name, _| given.pass_env.iter().all(|it| it.as_str() != name));
            both.env.extend(given.env.clone());
            both.pass_env.extend(given.pass_env.clone());
            unchanged = read(&both).await.ok().filter(|it| it.spec.sources == stored.sources);
        }
        let mut settings = match unchanged {
            Some(settings) => settings,
            None => read(&given).await?,
        };
        settings.rewrites.iter().for_each(ui::note);

        if let Some(stored) = stored {
            settings = settings.over(stored, request)?;
        }
        settings.apply_flags(request)?;
        settings.warn_of_unknown_variables();
        settings.spec.env_file = settings.variables.file().map(Path::to_owned);
        Ok(settings)
    }

    /// For `run` and `mcp`, which read no file but the one given with `-f`.
    pub(crate) async fn for_one_off(flags: &Flags) -> Result<Self> {
        let defaults = Spec::one_off(vec![Service::new(ServiceName::app(), Image::Toolbox)]);
        let (path, given) = (flags.file.as_deref(), flags.for_stack()?);
        let mut settings = Self::read(defaults, path, &given, Variables::default()).await?;
        settings.rewrites.iter().for_each(ui::note);
        settings.apply_flags(&Request { flags: flags.clone(), ..Request::default() })?;
        ensure!(
            settings.spec.services.len() == 1,
            "a command runs in one container, and the Compose file has several services"
        );
        Ok(settings)
    }

    pub(crate) fn stored(spec: &Spec, variables: Variables) -> Self {
        let (origins, base_origin) = (BTreeMap::new(), STORED.to_owned());
        Self {
            spec: spec.clone(),
            variables,
            is_stored: true,
            has_file: false,
            origins,
            base_origin,
            rewrites: None,
        }
    }

    pub(crate) fn origin(&self, key: &str) -> &str {
        self.origins.get(key).unwrap_or(&self.base_origin)
    }

    /// What holds when an instance starts again: what it has `stored`, until the files and the
    /// variables say something else than they did then.
    fn over(mut self, stored: &Spec, request: &Request) -> Result<Self> {
        let mut changed = self.spec.variables_seen.clone();
        changed.retain(|name, now| {
            stored.variables_seen.get(name).is_none_or(|it| it.said != now.said)
        });
        let is_edited = stored.sources != self.spec.sources || request.flags.file.is_some();
        if self.has_file && is_edited || changed.contains_key(from_variables::IMAGE) {
            if !self.origins.contains_key("image") {
                self.keep_image_of(stored)?;
            }
            return Ok(self);
        }
        let mut kept = Self { has_file: self.has_file, ..Self::stored(stored, self.variables) };
        if !changed.is_empty() {
            kept.apply_variables(|name| changed.contains_key(name))?;
            kept.spec.sources.clone_from(&self.spec.sources);
        }
        kept.spec.variables_seen.extend(self.spec.variables_seen.clone());
        if !request.no_config {
            kept.variables = kept.variables.or_those_of(stored)?;
        }
        kept.take_back_removed(&self.spec);
        Ok(kept)
    }

    /// The demo must not take the place of an app.
    fn keep_image_of(&mut self, stored: &Spec) -> Result<()> {
        match &stored.services[..] {
            [only] if only.name == ServiceName::app() => {
                self.set("image", STORED).services[0].image = only.image.clone();
                Ok(())
            }
            _ => bail!("{} has no `compose`, and the instance is a stack", self.base_origin),
        }
    }

    /// All but the flags, which only help to resolve a Compose file here.
    async fn read(
        defaults: Spec,
        path: Option<&Path>,
        flags: &StackFlags,
        variables: Variables,
    ) -> Result<Self> {
        let (has_file, base_origin) = (path.is_some(), DEFAULT.to_owned());
        let mut settings =
            Self { is_stored: false, has_file, base_origin, ..Self::stored(&defaults, variables) };
        if let Some(path) = path {
            settings.apply_file(&path::absolute(path)?, flags).await?;
        }
        settings.apply_variables(|_| true)?;
        // To state a default, such as an empty list of hosts, is to say something too.
        let stated = settings.origins.iter().filter(|(_, origin)| *origin != DEFAULT);
        let unflagged = Spec {
            stack_flags: StackFlags::default(),
            variables_seen: BTreeMap::new(),
            ..settings.spec.clone()
        };
        let said = (unflagged, Vec::from_iter(stated.map(|(key, _)| key)));
        settings.spec.sources = format!("{:.32x}", Sha256::digest(serde_json::to_vec(&said)?));
        Ok(settings)
    }

    async fn apply_file(&mut self, path: &Path, flags: &StackFlags) -> Result<()> {
        let (file, folder) = (File::read(path)?, path.parent().unwrap_or(path));
        self.base_origin = path.display().to_string();
        for key in ["ttl", "memory", "cpus", "pids", "tmp"] {
            self.origins.insert(key.to_owned(), DEFAULT.to_owned());
        }
        if let Some(ttl) = file.ttl {
            self.set("ttl", &path.display().to_string()).ttl = ttl;
        }
        self.apply_limits(file.limits.unwrap_or_default(), |_| path.display().to_string());
        let names_app = file.apps_named() > 0;
        for (key, is_stated) in [("image", names_app), ("egress", file.egress.is_some())] {
            self.origins.extend(is_stated.then(|| (key.to_owned(), path.display().to_string())));
        }
        if let Some(image) = from_file::image(&file, folder)? {
            self.spec.services[0].image = image;
        }
        if let Some(compose) = &file.compose {
            self.rewrites = from_file::stack(
                &folder.join(compose),
                folder,
                &file,
                flags,
                &self.variables,
                &mut self.spec,
            )
            .await?;
        }
        from_file::apply(file, path, &self.variables, &mut self.spec)
    }

    /// Notes where a setting comes from, and lends the spec to change it in.
    fn set(&mut self, key: &str, origin: &str) -> &mut Spec {
        self.origins.insert(key.to_owned(), origin.to_owned());
        &mut self.spec
    }
}
