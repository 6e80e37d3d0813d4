//! Merges settings: flags beat the environment, which beats `.env`, which beats `sandbox.yaml`.

mod conflicts;
mod differences;
pub(crate) mod dotenv;
mod endpoints;
mod file;
mod flags;
mod from_file;
mod from_flags;
mod from_variables;
pub(crate) mod grants;
mod in_folder;
mod overrides;
#[cfg(test)]
mod restart_tests;
pub(crate) mod shown;
mod source;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod typed_tests;
mod variables;
mod version_1;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

pub(crate) use self::conflicts::is_settable;
pub(crate) use self::differences::differences;
pub(crate) use self::endpoints::PortNumber;
use self::file::File;
pub(crate) use self::flags::{Flags, assignment};
pub(crate) use self::from_file::proxy_credentials;
pub(crate) use self::from_variables::{PORT_VARIABLE, is_setting};
pub(crate) use self::in_folder::{granting_files, password_files};
use self::overrides::Overrides;
use self::source::Base;
pub(crate) use self::source::Source;
pub(crate) use self::variables::Variables;
pub(crate) use self::version_1::Unsorted;
use crate::error::Hint;
use crate::instance::Record;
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
    pub(crate) reset: bool,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) spec: Spec,
    pub(crate) source: Source,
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
    is_stack: bool,
    stack_has_port_variable: bool,
}

const FILE_NAMES: [&str; 2] = ["sandbox.yaml", "sandbox.yml"];
const STORED: &str = "stored settings";
const DEFAULT: &str = "default";

impl Settings {
    /// For `start`. An instance that has a record asks the places that it asked last time.
    pub(crate) async fn for_instance(request: &Request, record: Option<&Record>) -> Result<Self> {
        let remembered = record.filter(|_| !request.reset);
        let mut source = match remembered {
            Some(record) => remembered_source(record, request).await?,
            None => Source::new(request)?,
        };
        source.adjust(request)?;
        from_variables::add_exported(&mut source.flags)?;

        let is_stored = source.base == Base::Stored
            || (source.lost().is_some() && request.flags.file.is_none());
        let variables = source.variables()?;
        let mut settings = match (remembered.filter(|_| is_stored), &source.base) {
            (Some(record), _) => Self::stored(&record.spec, variables),
            (None, base) => {
                let mut settings = Self::over(Self::defaults(), variables);
                if let Base::File(file) = base {
                    settings.apply_file(file, &source.flags.for_stack(), None).await?;
                }
                settings
            }
        };
        settings.apply(&from_variables::in_file(&settings)?)?;
        source.forget_fleeting_file();
        settings.finish(source)?;
        if let Some(record) = record.filter(|_| !settings.is_stored) {
            settings.keep_app_of(&record.spec)?;
        }
        from_variables::warn_of_unknown(&settings.variables, &settings.spec);
        settings.spec.env_file = settings.variables.file().map(Path::to_owned);
        Ok(settings)
    }

    /// For `run` and `mcp`, which read no file but the one given with `-f`.
    pub(crate) async fn for_one_off(flags: &Flags) -> Result<Self> {
        let mut source = Source::default();
        source.adjust(&Request { flags: flags.clone(), ..Request::default() })?;
        from_variables::add_exported(&mut source.flags)?;
        let defaults = Spec::one_off(vec![Service::new(ServiceName::app(), Image::Toolbox)]);
        let mut settings = Self::over(defaults, Variables::default());
        if let Base::File(file) = &source.base {
            settings.apply_file(file, &source.flags.for_stack(), None).await?;
        }
        settings.finish(source)?;
        ensure!(
            settings.spec.services.len() == 1,
            "a command runs in one container, and the Compose file has several services"
        );
        Ok(settings)
    }

    pub(crate) fn stored(spec: &Spec, variables: Variables) -> Self {
        Self {
            is_stored: true,
            base_origin: STORED.to_owned(),
            ..Self::over(spec.clone(), variables)
        }
    }

    pub(crate) fn origin(&self, key: &str) -> &str {
        self.origins.get(key).unwrap_or(&self.base_origin)
    }

    /// Whether anything but a default gave the setting.
    pub(crate) fn is_stated(&self, key: &str) -> bool {
        self.origins.get(key).is_some_and(|origin| origin != DEFAULT)
    }

    fn defaults() -> Spec {
        Spec::instance(vec![Service::new(ServiceName::app(), Image::Demo)])
    }

    fn over(defaults: Spec, variables: Variables) -> Self {
        Self {
            spec: defaults,
            source: Source::default(),
            variables,
            is_stored: false,
            has_file: false,
            origins: BTreeMap::new(),
            base_origin: DEFAULT.to_owned(),
            rewrites: None,
            is_stack: false,
            stack_has_port_variable: false,
        }
    }

    /// The services of `stack` take the place of those in the Compose file.
    async fn apply_file(
        &mut self,
        path: &Path,
        flags: &StackFlags,
        stack: Option<&Spec>,
    ) -> Result<()> {
        let (file, folder) = (File::read(path)?, path.parent().unwrap_or(path));
        (self.has_file, self.base_origin) = (true, path.display().to_string());
        let (stated, spec) = (file.limits.unwrap_or_default(), &mut self.spec);
        let with_defaults = [
            ("ttl", file.ttl.map(|ttl| spec.ttl = ttl)),
            ("memory", stated.memory.map(|size| spec.limits.memory = size)),
            ("cpus", stated.cpus.map(|cpus| spec.limits.cpus = cpus)),
            ("pids", stated.pids.map(|pids| spec.limits.pids = pids.0.0)),
            ("tmp", stated.tmp.map(|size| spec.limits.tmp = size)),
            ("disk", stated.disk.map(|size| spec.limits.disk = size)),
            ("image", (file.apps_named() > 0).then_some(())),
            ("egress", file.egress.as_ref().map(drop)),
        ];
        for (key, stated) in with_defaults {
            let origin = stated.map_or(DEFAULT, |()| &self.base_origin);
            self.origins.insert(key.to_owned(), origin.to_owned());
        }
        if let Some(image) = from_file::image(&file, folder)? {
            self.spec.services[0].image = image;
        }
        self.is_stack = file.compose.is_some();
        if let Some(Spec { services, stack_env_files, policy_files, .. }) = stack.cloned() {
            self.spec = Spec { services, stack_env_files, policy_files, ..self.spec.clone() };
        } else if let Some(compose) = &file.compose {
            from_file::stack(&folder.join(compose), folder, &file, flags, self).await?;
        }
        from_file::apply(file, path, &self.variables, &mut self.spec)
    }

    fn apply(&mut self, overrides: &Overrides) -> Result<()> {
        for (key, given) in &overrides.0 {
            given.change.clone().apply(&mut self.spec).with_context(|| given.described())?;
            self.origins.insert(key.clone(), given.described());
        }
        Ok(())
    }

    /// Applies the flags, and checks the whole.
    fn finish(&mut self, source: Source) -> Result<()> {
        self.rewrites.iter().for_each(ui::note);
        let checked = self.apply(&source.flags).and_then(|()| conflicts::check(&self.spec));
        let are_all_new = source.flags.0.values().all(|given| given.is_new);
        self.source = source;
        if are_all_new {
            checked
        } else {
            checked.hint("--reset forgets the flags of earlier starts")
        }
    }

    /// The demo must not take the place of an app.
    fn keep_app_of(&mut self, stored: &Spec) -> Result<()> {
        match &stored.services[..] {
            _ if self.is_stated("image") => {}
            [only] if only.name == ServiceName::app() => {
                self.spec.services[0].image = only.image.clone();
                self.origins.insert("image".to_owned(), STORED.to_owned());
            }
            _ => {
                return Err(anyhow!(
                    "the instance is a stack, and these settings have no `compose`"
                )
                .hint("give its settings file with -f"));
            }
        }
        Ok(())
    }
}

async fn remembered_source(record: &Record, request: &Request) -> Result<Source> {
    let mut source = record.source.clone();
    source.sort(&record.spec, request).await?;
    source.flags.refresh()?;
    if request.no_config {
        (source.base, source.env_file) = (Base::Stored, None);
    } else if request.flags.file.is_none() {
        if let Some(lost) = source.lost() {
            ui::note(format!("note: {} is gone, so the stored settings hold", lost.display()));
        }
        if let Some(name) = source.passed_over() {
            ui::note(format!(
                "note: ./{name} is not this instance's file, and is not read; `-f {name}` would make it so"
            ));
        }
    }
    Ok(source)
}
