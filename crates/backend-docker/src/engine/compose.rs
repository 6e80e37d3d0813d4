//! The command lines of Compose and of the Docker client.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use futures_util::future::BoxFuture;
use host::process;
use model::spec::InstanceName;
use report::Hint;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::endpoint::config_dir;
use super::{Engine, TIMEOUT};
use crate::containers::ComposeProject;

const PLUGIN_FOLDERS: [&str; 4] = [
    "/usr/local/lib/docker",
    "/usr/local/libexec/docker",
    "/usr/lib/docker",
    "/usr/libexec/docker",
];

/// The Compose that is installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Compose {
    Plugin,
    Standalone,
}

impl Compose {
    async fn find() -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_on_path = |name| std::env::split_paths(&path).any(|it| it.join(name).is_file());
        let mut folders = PLUGIN_FOLDERS.iter().map(PathBuf::from).chain([config_dir()]);
        let is_in_place = folders.any(|it| it.join("cli-plugins/docker-compose").is_file());
        // Asking either one takes up to a third of a start, so that is left for an unusual place.
        if (is_in_place && is_on_path("docker"))
            || process::output(Self::Plugin.command().arg("version")).await.is_ok()
        {
            return Ok(Self::Plugin);
        }
        if is_on_path("docker-compose") {
            return Ok(Self::Standalone);
        }
        Err(anyhow!("Docker Compose is not installed")
            .hint("install the `docker compose` plugin, or `docker-compose` 1.29 or later"))
    }

    /// Compose in a scrubbed environment, aimed at no engine in particular.
    fn command(self) -> Command {
        let mut command =
            process::command(if self == Self::Plugin { "docker" } else { "docker-compose" });
        command.args((self == Self::Plugin).then_some("compose"));
        command
    }
}

/// `compose up`, waiting for its file. Loading takes it up to a third of a start, so it is begun early.
pub(crate) struct ComposeUp {
    process: process::Waiting,
    _folder: TempDir,
}

impl ComposeUp {
    /// Creates those of the project's containers that do not exist.
    pub(crate) async fn run(self, project: &ComposeProject) -> Result<()> {
        let file = literal_yaml(&project.to_json()?);
        let finished = tokio::time::timeout(TIMEOUT * 5, self.process.output_for(&file)).await;
        finished.context("Compose did not finish in five minutes")?.map(drop)
    }
}

impl Engine {
    pub(crate) async fn require_compose(&self) -> Result<()> {
        self.compose().await.map(drop)
    }

    /// `how` is `--detach`, which starts all containers, or `--no-start`.
    pub(crate) async fn compose_up(&self, instance: &InstanceName, how: &str) -> Result<ComposeUp> {
        // In a folder of its own, Compose finds no `.env` and no override file.
        let folder = tempfile::tempdir()?;
        let mut command = self.compose().await?.command();
        self.endpoint.aim(&mut command);
        command.args(["-p", &instance.project(), "-f", "-", "up", how]);
        command.args(["--no-build", "--no-recreate"]);
        // Out of Ctrl-C's reach, it finishes, and the clean-up then sees all that it made.
        command.current_dir(folder.path()).process_group(0);
        Ok(ComposeUp { process: process::Waiting::spawn(&mut command)?, _folder: folder })
    }

    async fn compose(&self) -> Result<Compose> {
        self.compose.get_or_try_init(Compose::find).await.copied()
    }
}

/// Has Compose validate and merge a stack's files, and returns what it prints. It needs no engine.
pub fn read_compose(files: Vec<Value>) -> BoxFuture<'static, Result<String>> {
    Box::pin(async move {
        let folder = tempfile::tempdir()?;
        let mut command = Compose::find().await?.command();
        command.current_dir(&folder).args(["-p", "stack"]);
        for (index, file) in files.iter().enumerate() {
            let name = format!("compose-{index}.yaml");
            std::fs::write(folder.path().join(&name), literal_yaml(&file.to_string()))?;
            command.args(["-f", &name]);
        }
        let printed = process::output(command.arg("config")).await.map_err(|error| {
            anyhow!(format!("{error:#}").replace(&format!("{}/", folder.path().display()), ""))
        });
        Ok(printed?.replace("$$", "$"))
    })
}

pub async fn compose_version() -> Result<String> {
    let mut command = Compose::find().await?.command();
    let version = process::output(command.arg("version")).await.hint("install Compose again")?;
    Ok(version.lines().next().unwrap_or_default().to_owned())
}

pub async fn client_version() -> Result<String> {
    let version = process::output(process::command("docker").arg("--version")).await;
    Ok(version.hint("`build` and the toolbox need the `docker` client on PATH")?.trim().to_owned())
}

/// Every Compose reads JSON as YAML, with no doubt about what is a string.
/// This keeps it from interpolating `$`, and YAML from folding or refusing unusual characters.
pub(crate) fn literal_yaml(json: &str) -> String {
    let escaped = json.chars().map(|character| match character {
        '$' => "$$".to_owned(),
        '\n' | ' '..='~' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    escaped.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_from_yaml_with_only_its_dollars_doubled() {
        let text = "${HOME} \"q\" 'a': #b\n\t\\\u{7f}\u{85}\u{2028}é😀";
        let yaml = literal_yaml(&serde_json::to_string(text).unwrap());
        assert_eq!(serde_yaml::from_str::<String>(&yaml).unwrap(), text.replace('$', "$$"));
    }
}
