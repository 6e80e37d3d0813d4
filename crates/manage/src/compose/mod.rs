//! The Compose model of an instance, and the Compose that brings it up.

mod container;
mod create_body;
mod project;
mod template;

use anyhow::{Context, Result, anyhow};
use host::process;
use report::Hint;
use tokio::process::Command;

pub(crate) use self::container::{Container, Mount};
pub(crate) use self::project::Project;
use crate::engine::{Endpoint, TIMEOUT};

/// The Compose that is installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compose {
    Plugin,
    Standalone,
}

impl Compose {
    pub(crate) async fn find() -> Result<Self> {
        if process::output(Self::Plugin.command().arg("version")).await.is_ok() {
            return Ok(Self::Plugin);
        }
        // Asking the standalone one for its version would take as long as a third of a start.
        let path = std::env::var_os("PATH").unwrap_or_default();
        if std::env::split_paths(&path).any(|folder| folder.join("docker-compose").is_file()) {
            return Ok(Self::Standalone);
        }
        Err(anyhow!("Docker Compose is not installed")
            .hint("install the `docker compose` plugin, or `docker-compose` 1.29 or later"))
    }

    /// Compose in a scrubbed environment, aimed at no engine in particular.
    pub(crate) fn command(self) -> Command {
        let mut command =
            process::command(if self == Self::Plugin { "docker" } else { "docker-compose" });
        command.args((self == Self::Plugin).then_some("compose"));
        command
    }

    /// Creates those of the project's containers that do not exist. `how` is `--detach`, which
    /// starts them all, or `--no-start`.
    pub(crate) async fn up(self, endpoint: &Endpoint, project: &Project, how: &str) -> Result<()> {
        // In a folder of its own, Compose finds no `.env` and no override file.
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("compose.yaml"), project.to_yaml()?)?;
        let mut command = self.command();
        endpoint.aim(&mut command);
        command.args(["-p", &project.name, "-f", "compose.yaml", "up", how]);
        command.args(["--no-build", "--no-recreate"]);
        // Out of Ctrl-C's reach, it finishes, and the clean-up then sees all that it made.
        command.current_dir(folder.path()).process_group(0);
        let patience = TIMEOUT * 5;
        let finished = tokio::time::timeout(patience, process::output(&mut command)).await;
        finished.context("Compose did not finish in five minutes")?.map(drop)
    }
}
