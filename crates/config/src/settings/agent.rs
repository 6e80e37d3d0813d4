//! The settings of a coding agent's instance: the user's own file and flags, over a preset.
//!
//! Nothing in the repository grants anything. Its `.env` is asked only for the values of keys.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use model::record::{
    AgentSource, Base, FlagValue, Origins, Record, SettingsSource, secret_key, variable_key,
};
use model::spec::{Agent, Image, Install, InstanceName, Size, Span, Spec, VariableName};
use report::{Hint, events, text};
use wire::layout::{TEMP_DIR, WORKSPACE_DIR};

use super::{MergedSettings, from_file, source};
use crate::Variables;
use crate::preset::{self, Preset};
use crate::stack::ComposeReader;

const NEW_FILE: &str = "\
# Settings for every `manage agent`, with the keys of sandbox.yaml.
# `manage allow NAME HOST --save` adds a host here.
";

/// What `manage agent` adds to a start.
#[derive(Debug, Clone)]
pub struct AgentRequest {
    pub preset: InstanceName,
    /// For an instance that has none yet.
    pub repository: PathBuf,
    pub brings: Option<bool>,
    /// Install it anew.
    pub update: bool,
}

impl AgentRequest {
    /// `source` has this command's flags already.
    pub(super) fn adjust(&self, source: &mut SettingsSource) -> Result<()> {
        let brings = self.brings.or(source.agent.as_ref().map(|it| it.brings)).unwrap_or_default();
        source.agent = Some(AgentSource { preset: self.preset.clone(), brings });
        if !source.flags.0.contains_key("workspace") {
            source.flags.set(FlagValue::Workspace(self.repository.clone()), "manage agent", None);
        }
        let shared = preset::user_folder()?.join("agent.yaml");
        if source.base == Base::Defaults || source.base == Base::File(shared.clone()) {
            let created = fs::create_dir_all(preset::user_folder()?)
                .and_then(|()| File::create_new(&shared)?.write_all(NEW_FILE.as_bytes()));
            created
                .or_else(|it| if it.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(it) })
                .with_context(|| format!("cannot write {}", shared.display()))
                .hint("give a settings file with -f, or set XDG_CONFIG_HOME")?;
            source.base = Base::File(shared);
        }
        Ok(())
    }
}

impl MergedSettings {
    pub(super) async fn for_agent(
        mut source: SettingsSource,
        name: InstanceName,
        record: Option<&Record>,
        compose: ComposeReader,
    ) -> Result<Self> {
        let preset = Preset::find(&name)?;
        let is_stored = source.base == Base::Stored || source::lost(&source).is_some();
        let mut settings = match record.filter(|_| is_stored) {
            Some(record) => Self::stored(&record.spec, Variables::default()),
            None => Self::from_agents_file(&source, &name, &preset, compose).await?,
        };
        settings.apply(&source.flags)?;
        source.env_file = env_file(&settings.spec, &preset)?;
        settings.variables = source::variables(&source)?;
        settings.spec.env_file = source.env_file.clone().filter(|file| file.is_file());
        settings.add_keys(&preset, record)?;
        source::forget_fleeting_file(&mut source);
        settings.finish(source)?;
        settings.spec.egress.extend(preset.egress);
        ensure!(
            settings.spec.services[0].command.is_none(),
            "an agent's instance has no `command`; `manage agent custom -- COMMAND` runs one"
        );
        Ok(settings)
    }

    async fn from_agents_file(
        source: &SettingsSource,
        name: &InstanceName,
        preset: &Preset,
        compose: ComposeReader,
    ) -> Result<Self> {
        let mut file = source::file(source)?;
        ensure!(
            file.compose.is_none() && source.flags.stack().is_none() && source.found.is_none(),
            "an agent runs in one container, and not in a Compose stack"
        );
        file.is_an_agents = true;
        let args = file.source.at("build", || from_file::stated_arguments(&file))?;
        let mut settings = Self::over(defaults(), Variables::default());
        settings.apply_file(file, &source.flags, None, None, compose).await?;
        settings
            .origins
            .settings
            .entry("image".to_owned())
            .or_default()
            .get_or_insert(Origins::DEFAULT.to_owned());

        let install = preset.install.clone().map(|script| Install { script, args });
        settings.spec.agent = Some(Agent { preset: name.to_string(), install });
        let env = preset.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in env.chain([("TMPDIR", TEMP_DIR)]) {
            let is_passed = settings.spec.pass_env.iter().any(|passed| passed.as_str() == name);
            let env = &mut settings.spec.services[0].env;
            if !is_passed && !env.contains_key(name) {
                env.insert(name.to_owned(), value.into());
                settings.origins.settings.insert(variable_key(name), Some(preset.origin.clone()));
            }
        }
        settings.origins.settings.insert("agent".to_owned(), Some(preset.origin.clone()));
        Ok(settings)
    }

    /// The user's own `secrets` and `pass_env` decide for the names that they have.
    fn add_keys(&mut self, preset: &Preset, record: Option<&Record>) -> Result<()> {
        let spec = &self.spec;
        let is_given = |name| spec.secrets.contains_key(name) || spec.pass_env.contains(name);
        if !preset.takes_every_key && preset.keys.iter().any(|(name, _)| is_given(name)) {
            return Ok(());
        }
        // The shell comes first as a whole, or a key in a stranger's `.env` could outrank the user's.
        let places: [&dyn Fn(&VariableName) -> bool; 3] = [
            &|name| has(&Variables::default(), name),
            &|name| has(&self.variables, name),
            &|name| record.is_some_and(|record| record.spec.secrets.contains_key(name)),
        ];
        let found =
            places.map(|is_in| Vec::from_iter(preset.keys.iter().filter(|it| is_in(&it.0))));
        let mut keys = found.into_iter().find(|keys| !keys.is_empty()).unwrap_or_default();
        keys.truncate(if preset.takes_every_key { usize::MAX } else { 1 });
        let has_another_way = !spec.secrets.is_empty() || !spec.forwards.is_empty();
        if keys.is_empty() && !preset.keys.is_empty() {
            let names = text::listed(preset.keys.iter().map(|(name, _)| name));
            let problem = anyhow!("the agent needs a key, and none of these is set: {names}");
            if !has_another_way {
                return Err(
                    problem.hint("export one, or put it in .env; it gets only a placeholder")
                );
            }
            events::warn(format!("{problem}. It has only what your own settings give it."));
        }
        keys.retain(|(name, _)| !is_given(name));
        for (name, hosts) in keys {
            self.spec.secrets.insert(name.clone(), hosts.clone());
            self.origins.settings.insert(secret_key(name), Some(preset.origin.clone()));
        }
        Ok(())
    }
}

/// A day's work, and a compiler beside the agent.
fn defaults() -> Spec {
    let mut spec = MergedSettings::defaults();
    spec.ttl = Span::from_secs(8 * 3600);
    (spec.limits.memory, spec.limits.pids) = (Size::mebibytes(4096), 1024);
    let app = &mut spec.services[0];
    app.image = Image::Toolbox;
    (app.entrypoint, app.ports) = (Some(Vec::new()), Some(Vec::new()));
    app.working_dir = Some(WORKSPACE_DIR.to_owned());
    spec
}

/// The `.env` beside the user's settings if it has a key that is wanted, and else the repository's.
fn env_file(spec: &Spec, preset: &Preset) -> Result<Option<PathBuf>> {
    if let Some(own) = spec.settings_file.as_ref().map(|file| file.with_file_name(".env")) {
        let variables = Variables::with_file(&own)?;
        let mut names = preset.keys.iter().map(|(name, _)| name).chain(spec.outside_keys());
        if names.any(|name| variables.written(name.as_str()).is_some()) {
            return Ok(Some(own));
        }
    }
    Ok(spec.workspace.as_ref().map(|repository| repository.join(".env")))
}

fn has(variables: &Variables, name: &VariableName) -> bool {
    variables.get(name.as_str()).is_some_and(|found| !found.value.expose().trim().is_empty())
}
