//! Merges settings: flags beat the environment, which beats `.env`, which beats `sandbox.yaml`.

mod agent;
mod app;
mod differences;
mod endpoints;
mod file;
#[cfg(test)]
mod finding_tests;
mod flags;
mod from_file;
mod from_flags;
mod from_program;
mod from_variables;
pub mod grants;
mod host_lists;
mod in_folder;
#[cfg(test)]
mod printing_tests;
#[cfg(test)]
mod restart_tests;
mod saving;
mod source;
pub mod spec_json;
pub mod spec_yaml;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod typed_tests;
mod validation;
mod version_1;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use model::record::{Base, FlagValue, FoundApp, Origins, Overrides, Record, SettingsSource};
use model::spec::{Image, Service, ServiceName, Span, Spec, VariableName};
use report::{Hint, events};

pub use self::agent::AgentRequest;
use self::app::App;
pub use self::differences::differences;
pub use self::endpoints::PortNumber;
use self::file::SettingsFile;
pub use self::flags::{Flags, assignment};
pub use self::from_file::proxy_credentials;
pub use self::from_program::{Grants, ProgramSettings};
pub use self::in_folder::{granting_files, password_files};
pub use self::saving::save_hosts;
pub use self::source::{free_port, variables as variables_of};
use crate::Variables;
use crate::stack::{ComposeReader, ConsentNeeded, StackChanges};

/// Everything on the command line of `start` that shapes the spec.
#[derive(Debug, Clone, Default)]
pub struct StartRequest {
    pub flags: Flags,
    pub ttl: Option<Span>,
    pub port: Option<u16>,
    pub command: Vec<String>,
    pub no_config: bool,
    pub reset: bool,
    /// What the user has said yes to, from a [`ConsentNeeded`].
    pub answers: Vec<FlagValue>,
    pub agent: Option<AgentRequest>,
}

#[derive(Clone)]
pub struct MergedSettings {
    pub spec: Spec,
    pub source: SettingsSource,
    pub variables: Variables,
    /// Whether the spec began as the instance's stored one.
    pub is_stored: bool,
    /// Whether a settings file is at hand, and so the folders that it builds from.
    pub has_file: bool,
    origins: Origins,
    is_stack: bool,
    changes: StackChanges,
    question: Option<ConsentNeeded>,
    /// The names that a stack looks up.
    stack_variables: BTreeSet<String>,
}

const FILE_NAMES: [&str; 2] = ["sandbox.yaml", "sandbox.yml"];
const STORED: &str = "stored settings";

impl MergedSettings {
    /// For `start`. An existing instance reads the same files as at its last start.
    pub async fn for_instance(
        request: &StartRequest,
        record: Option<&Record>,
        compose: ComposeReader,
    ) -> Result<Self> {
        Self::merged(request, record, compose).await?.agreed()
    }

    /// For `config`: what a first `start` would use here. Nothing is stored or sent, so it asks
    /// nothing.
    pub async fn preview(compose: ComposeReader) -> Result<Self> {
        let mut settings = Self::merged(&StartRequest::default(), None, compose).await?;
        let question = settings.question.take();
        settings
            .changes
            .warnings
            .extend(question.map(|it| format!("`start` will ask, since {it}")));
        Ok(settings)
    }

    /// For `run` and `mcp`, which read no file but the one given with `-f`.
    pub async fn for_one_off(flags: &Flags, compose: ComposeReader) -> Result<Self> {
        let mut source = SettingsSource::default();
        source::adjust(
            &mut source,
            &StartRequest { flags: flags.clone(), ..StartRequest::default() },
        )?;
        from_variables::add_exported(&mut source.flags)?;
        let defaults = Spec::one_off(vec![Service::new(ServiceName::app(), Image::Toolbox)]);
        let mut settings = Self::over(defaults, Variables::default());
        let file = source::file(&source)?;
        settings.apply_file(file, &source.flags, source.found.as_ref(), None, compose).await?;
        settings.finish(source)?;
        if let ([_], Some(_)) = (&settings.spec.services[..], &flags.program) {
            // None is published in any case, but one that is named gives the sandbox a network.
            let ports = settings.spec.services[0].ports.take();
            FlagValue::Idle.apply(&mut settings.spec)?;
            settings.spec.services[0].ports = ports;
        }
        ensure!(
            settings.spec.services.len() == 1,
            "a command runs in one container, and the Compose file has several services"
        );
        let settings = settings.agreed()?;
        settings.tell_of_changes();
        Ok(settings)
    }

    /// How a stack differs from what Compose would run.
    pub fn tell_of_changes(&self) {
        self.changes.note.iter().for_each(events::note);
        self.changes.warnings.iter().for_each(events::warn);
    }

    pub fn is_stack(&self) -> bool {
        self.is_stack
    }

    pub fn stored(spec: &Spec, variables: Variables) -> Self {
        Self {
            is_stored: true,
            origins: Origins::all_from(STORED),
            ..Self::over(spec.clone(), variables)
        }
    }

    pub fn origins(&self) -> Origins {
        let names = self.spec.pass_env.iter().chain(self.spec.secrets.keys());
        let found = |name: &VariableName| {
            let variable = self.spec.variable_of(name);
            Some((name.to_string(), self.variables.get(variable.as_str())?.origin))
        };
        Origins { values: names.filter_map(found).collect(), ..self.origins.clone() }
    }

    /// Whether anything but a default gave the setting.
    pub fn is_stated(&self, key: &str) -> bool {
        self.origins.is_stated(key)
    }

    fn defaults() -> Spec {
        Spec::instance(vec![Service::new(ServiceName::app(), Image::Demo)])
    }

    fn over(defaults: Spec, variables: Variables) -> Self {
        Self {
            spec: defaults,
            source: SettingsSource::default(),
            variables,
            is_stored: false,
            has_file: false,
            origins: Origins::all_from(Origins::DEFAULT),
            is_stack: false,
            changes: StackChanges::default(),
            question: None,
            stack_variables: BTreeSet::new(),
        }
    }

    async fn merged(
        request: &StartRequest,
        record: Option<&Record>,
        compose: ComposeReader,
    ) -> Result<Self> {
        let remembered = record.filter(|_| !request.reset);
        let mut source = match remembered {
            Some(record) => remembered_source(record, request, compose).await?,
            None => source::new(request)?,
        };
        source.first_place = record.and_then(|record| record.source.first_place.clone());
        source::adjust(&mut source, request)?;
        from_variables::add_exported(&mut source.flags)?;
        request.agent.iter().try_for_each(|agent| agent.adjust(&mut source))?;
        if let Some(preset) = source.agent.as_ref().map(|agent| agent.preset.clone()) {
            return Self::for_agent(source, preset, remembered, compose).await;
        }

        let is_stored = source.base == Base::Stored
            || (source::lost(&source).is_some() && !request.names_files());
        let variables = source::variables(&source)?;
        let mut settings = match remembered.filter(|_| is_stored) {
            Some(record) => Self::stored(&record.spec, variables),
            None => {
                let file = source::file(&source)?;
                if remembered.is_none() {
                    source::find_app(&mut source, &file, &variables)?;
                }
                let mut settings = Self::over(Self::defaults(), variables);
                if request.flags.program.is_some() {
                    settings.spec.services[0].image = Image::Toolbox;
                }
                settings.source.first_place.clone_from(&source.first_place);
                settings
                    .apply_file(file, &source.flags, source.found.as_ref(), None, compose)
                    .await?;
                settings
            }
        };
        settings.apply(&from_variables::in_file(&settings)?)?;
        source::forget_fleeting_file(&mut source);
        settings.finish(source)?;
        if let Some(record) = record.filter(|_| !settings.is_stored) {
            settings.keep_app_of(&record.spec)?;
        }
        from_variables::warn_of_unknown(&settings);
        settings.spec.env_file = settings.variables.file().map(Path::to_owned);
        Ok(settings)
    }

    fn agreed(mut self) -> Result<Self> {
        self.question.take().map_or(Ok(self), |question| Err(question.into_error()))
    }

    /// The services of `stack` take the place of those in the Compose file.
    async fn apply_file(
        &mut self,
        file: SettingsFile,
        flags: &Overrides,
        found: Option<&FoundApp>,
        stack: Option<&Spec>,
        compose: ComposeReader,
    ) -> Result<()> {
        let (app, app_origin) = App::of(&file, flags, found)?.unzip();
        let origin = file.source.path().map(|_| file.source.origin()).or(app_origin.clone());
        let Some(origin) = origin else { return Ok(()) };
        (self.has_file, self.origins.base) = (true, origin);
        let (stated, spec) = (file.limits.unwrap_or_default(), &mut self.spec);
        let with_defaults = [
            ("ttl", file.ttl.map(|ttl| spec.ttl = ttl)),
            ("memory", stated.memory.map(|size| spec.limits.memory = size)),
            ("cpus", stated.cpus.map(|cpus| spec.limits.cpus = cpus)),
            ("pids", stated.pids.map(|pids| spec.limits.pids = pids.0.0)),
            ("tmp", stated.tmp.map(|size| spec.limits.tmp = size)),
            ("disk", stated.disk.map(|size| spec.limits.disk = size)),
            ("egress", file.egress.as_ref().map(drop)),
        ];
        for (key, stated) in with_defaults {
            self.origins
                .settings
                .insert(key.to_owned(), stated.map(|()| self.origins.base.clone()));
        }
        self.origins.settings.insert("image".to_owned(), app_origin);
        self.is_stack = matches!(app, Some(App::Stack(..)));
        match (stack.cloned(), app) {
            (Some(Spec { services, stack_env_files, policy_files, .. }), _) => {
                self.spec = Spec { services, stack_env_files, policy_files, ..self.spec.clone() };
            }
            (_, Some(App::Single(image))) => self.spec.services[0].image = image,
            (_, Some(App::Stack(location, named_from))) => {
                self.read_stack(&location, &named_from, &file, flags, compose).await?;
            }
            (None, None) => {}
        }
        from_file::apply(file, self.is_stack, &self.variables, &mut self.spec)
    }

    fn apply(&mut self, overrides: &Overrides) -> Result<()> {
        for (key, given) in &overrides.0 {
            if let (FlagValue::GivenSecret(name, ..), false) = (&given.change, given.is_new) {
                self.go_without(name);
                continue;
            }
            let is_in = matches!(&given.change, FlagValue::Env(name, _)
                if self.stack_variables.contains(name) || self.is_stored && !given.is_new);
            if !is_in {
                given.change.clone().apply(&mut self.spec).with_context(|| given.described())?;
            }
            self.origins.settings.insert(key.clone(), Some(given.described()));
        }
        Ok(())
    }

    /// Applies the flags, and checks the whole.
    fn finish(&mut self, source: SettingsSource) -> Result<()> {
        let checked = self.apply(&source.flags).and_then(|()| validation::check(&self.spec));
        let are_all_new = source.flags.0.values().all(|given| given.is_new);
        let first_place = self.source.first_place.take().or(source.first_place.clone());
        self.source = SettingsSource { first_place, ..source };
        if are_all_new {
            checked
        } else {
            checked.hint("--reset forgets the flags of earlier starts")
        }
    }

    /// Where the settings name no image, keeps the stored one, or the demo would replace the user's
    /// app.
    fn keep_app_of(&mut self, stored: &Spec) -> Result<()> {
        match &stored.services[..] {
            _ if self.is_stated("image") => {}
            [only] if only.name == ServiceName::app() => {
                let app = &mut self.spec.services[0];
                (app.image, app.is_never_pulled) = (only.image.clone(), only.is_never_pulled);
                self.origins.settings.insert("image".to_owned(), Some(STORED.to_owned()));
            }
            _ => {
                return Err(anyhow!(
                    "the instance is a stack, and these settings have no `compose`"
                )
                .hint("give its settings file with -f, or its Compose file with --compose"));
            }
        }
        Ok(())
    }
}

async fn remembered_source(
    record: &Record,
    request: &StartRequest,
    compose: ComposeReader,
) -> Result<SettingsSource> {
    let mut source = record.source.clone();
    version_1::find_flags(&mut source, &record.spec, request, compose).await?;
    host_lists::refresh(&mut source.flags)?;
    if request.no_config {
        (source.base, source.env_file) = (Base::Stored, None);
    } else if !request.names_files() {
        if let Some(lost) = source::lost(&source) {
            events::note(format!("note: {} is gone, so the stored settings hold", lost.display()));
        }
        if let Some(name) = source::passed_over(&source) {
            events::note(format!(
                "note: ./{name} is not this instance's file, and is not read; `-f {name}` would make it so"
            ));
        }
    }
    Ok(source)
}

/// Stands in for Compose, where a stack has one file in its long forms.
#[cfg(test)]
fn first_file(
    files: Vec<serde_json::Value>,
) -> futures_util::future::BoxFuture<'static, Result<String>> {
    Box::pin(async move { Ok(files[0].to_string()) })
}
