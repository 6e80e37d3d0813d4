//! Which app runs: one that the flags or the file name, or else the one in the folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use host::Homes;
use model::record::{FoundApp, NamedStack, Overrides};
use model::spec::{Build, Image, Spec, StackFlags};
use report::{Hint, events};

use super::file::SettingsFile;
use super::{MergedSettings, from_file};
use crate::environment;
use crate::parse::ShortOr;
use crate::stack::{self, ComposeReader, StackLocation};

const DOCKERFILE: &str = "Dockerfile";

pub(super) enum App {
    Single(Image),
    /// With the folder that it was named from.
    Stack(StackLocation, PathBuf),
}

/// The folder's Compose file, or else its Dockerfile.
pub(super) fn find(folder: &Path) -> Result<Option<FoundApp>> {
    if environment::var("COMPOSE_FILE").is_some() {
        events::warn("COMPOSE_FILE counts only in .env; --compose names a file");
    }
    if StackLocation::in_folder(folder)?.is_some() {
        return Ok(Some(FoundApp::Stack(folder.to_owned())));
    }
    if !folder.join(DOCKERFILE).is_file() {
        return Ok(None);
    }
    let folder = folder.canonicalize()?;
    if let Some(why) = Homes::find()?.too_wide(&folder) {
        return Err(anyhow!("{} {why}, so its Dockerfile is not built", folder.display())
            .hint("move the app into a folder of its own; --no-config starts the demo"));
    }
    Ok(Some(FoundApp::Dockerfile(folder)))
}

/// The path, if it is surely not there.
pub(super) fn gone(path: &Path) -> Option<PathBuf> {
    matches!(path.try_exists(), Ok(false)).then(|| path.to_owned())
}

/// What the app is read from, if that is not there any more.
pub(super) fn lost(flags: &Overrides, found: Option<&FoundApp>) -> Option<PathBuf> {
    match (flags.stack(), found) {
        (Some(named), _) | (_, Some(FoundApp::Named(named))) => gone(named.files.first()?),
        (_, Some(FoundApp::Dockerfile(folder))) => gone(&folder.join(DOCKERFILE)),
        (_, Some(FoundApp::Stack(folder))) => matches!(StackLocation::in_folder(folder), Ok(None))
            .then(|| folder.join("compose.yaml")),
        (None, None) => None,
    }
}

impl App {
    /// With where it came from. `None` if nothing names one.
    pub(super) fn of(
        file: &SettingsFile,
        flags: &Overrides,
        found: Option<&FoundApp>,
    ) -> Result<Option<(Self, String)>> {
        let named =
            |it: &NamedStack| Self::stack(StackLocation::named(it.files.clone()), &it.folder);
        let (folder, image) = (file.folder(), from_file::image(file)?);
        let stated = |app| Ok(Some((app, file.source.origin())));
        match (flags.stack(), image, &file.compose, found) {
            (Some(stack), ..) | (_, None, None, Some(FoundApp::Named(stack))) => {
                Ok(Some(named(stack)))
            }
            (_, Some(image), ..) => stated(Self::Single(image)),
            (_, _, Some(ShortOr::Short(name)), _) => {
                stated(Self::Stack(StackLocation::with_override(folder.join(name)), folder.into()))
            }
            (_, _, Some(ShortOr::Long(names)), _) => {
                let files = names.iter().map(|name| folder.join(name)).collect();
                stated(Self::Stack(StackLocation::named(files), folder.into()))
            }
            (.., Some(FoundApp::Stack(folder))) => {
                let gone = || anyhow!("{} no longer has a Compose file", folder.display());
                Ok(Some(Self::stack(StackLocation::in_folder(folder)?.ok_or_else(gone)?, folder)))
            }
            (.., Some(FoundApp::Dockerfile(folder))) => {
                let build = Build { context: folder.clone(), ..Build::default() };
                let origin = folder.join(DOCKERFILE).display().to_string();
                Ok(Some((Self::Single(Image::Build(build)), origin)))
            }
            (.., None) => Ok(None),
        }
    }

    fn stack(location: StackLocation, folder: &Path) -> (Self, String) {
        let origin = location.files.first().map(|file| file.display().to_string());
        (Self::Stack(location, folder.to_owned()), origin.unwrap_or_default())
    }
}

impl MergedSettings {
    /// Takes the services of a Compose file.
    pub(super) async fn read_stack(
        &mut self,
        location: &StackLocation,
        named_from: &Path,
        file: &SettingsFile,
        flags: &Overrides,
        compose: ComposeReader,
    ) -> Result<()> {
        let StackFlags { env, pass_env } = flags.for_stack();
        let stated = file.env.0.iter().map(|(name, value)| (name.to_string(), value.clone()));
        let tokens = || file.forwards.0.values().filter_map(|forward| forward.token.as_ref());
        let mut consent = flags.dotenv_consent();
        consent.is_for_all |= file.pass_dotenv;
        let (project, repository) = match file.source.path() {
            Some(_) => (file.folder(), None),
            None => (named_from, location.repository_from(named_from)?),
        };
        let repository = flags.project().cloned().or(repository);
        let inputs = stack::Inputs {
            location,
            project,
            repository: repository.as_deref(),
            first_place: self.source.first_place.as_ref(),
            homes: &Homes::find()?,
            env: &stated.chain(flags.stack_variables()).chain(env.clone()).collect(),
            pass_env: &file.pass_env.0.iter().cloned().chain(pass_env).collect(),
            issued: &file.secrets.0.keys().chain(tokens().map(|it| &it.env)).cloned().collect(),
            withheld: &tokens()
                .map(|token| token.key.clone())
                .chain(from_file::proxy_variables(file, &self.variables))
                .collect(),
            consent: &consent,
            variables: &self.variables,
        };
        let stack::Stack {
            mut services,
            first_place,
            changes,
            question,
            dotenv,
            files,
            env_files,
            variables,
        } = stack::load(&inputs, compose).await?;
        // A flag for a name that the stack looks up is its input, and must not undo what it made of it.
        for (name, value) in env.iter().filter(|(name, _)| variables.contains(*name)) {
            for service in &mut services {
                service.env.entry(name.clone()).or_insert_with(|| value.into());
            }
        }
        self.source.first_place = Some(first_place);
        self.spec = Spec { services, dotenv, stack_env_files: env_files, ..self.spec.clone() };
        self.spec.policy_files.extend(files);
        self.spec.compose_files.clone_from(&location.files);
        (self.changes, self.question, self.stack_variables) = (changes, question, variables);
        Ok(())
    }
}
