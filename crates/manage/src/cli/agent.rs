//! `pull`, `mcp`, and the bridge for the Python package.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use crate::engine::Engine;
use crate::error::Hint;
use crate::instance::Instance;
use crate::settings::Flags;
use crate::spec::{InstanceName, ServiceName};
use crate::station::Source;
use crate::workspace::Pull;
use crate::{bridge, mcp, ui};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Apply the changes in an instance's workspace to the folder it was copied from
    Pull(PullOptions),
    /// Serve a shell, files and Python to an MCP host, on stdin and stdout
    Mcp(Target),
    /// Serve the Python package
    #[command(hide = true)]
    Bridge {
        #[arg(long)]
        protocol: u32,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub(super) struct PullOptions {
    /// The instance, running or not
    name: InstanceName,
    /// Change nothing, and show a diff
    #[arg(long)]
    dry_run: bool,
    /// Whose workspace, if there are several services
    #[arg(long, value_name = "S")]
    service: Option<ServiceName>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// Work in this running instance, and not in fresh containers
    #[arg(conflicts_with = "Flags")]
    name: Option<InstanceName>,
    /// The instance's service, if it has several
    #[arg(long, value_name = "S", requires = "name")]
    service: Option<ServiceName>,
    #[command(flatten)]
    flags: Flags,
}

impl Command {
    pub(super) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Pull(options) => return pull(options).await,
            Self::Mcp(target) => mcp::serve(target.source().await?).await?,
            Self::Bridge { protocol: bridge::PROTOCOL, target } => {
                bridge::serve(target.source().await?).await?
            }
            Self::Bridge { .. } => {
                return Err(
                    anyhow!("the Python package is newer than this manage").hint("upgrade manage")
                );
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Target {
    async fn source(self) -> Result<Source> {
        match self.name {
            Some(name) => Source::instance(name, self.service).await,
            None => Source::fresh(&self.flags).await,
        }
    }
}

async fn pull(options: PullOptions) -> Result<ExitCode> {
    let PullOptions { name, dry_run, service, json } = options;
    let (instance, lock) = Instance::lock(&Engine::connect().await?, &name).await?;
    let instance = instance.existing()?;
    let pull = Pull::open(&instance, service.as_ref()).await?;
    let changes = if dry_run {
        // A pager may hold the diff up for as long as it likes.
        drop(lock);
        pull.preview(|diff| if json { Ok(()) } else { ui::bytes(diff.as_bytes()) }).await?
    } else {
        pull.apply().await?
    };
    let lines = changes.lines();
    if json {
        ui::json(&changes)?;
    } else if lines.is_empty() {
        ui::note("Nothing has changed.");
    } else if dry_run {
        changes.problems().iter().for_each(ui::note);
    } else {
        ui::out(lines.join("\n"))?;
    }
    Ok(if dry_run || changes.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
