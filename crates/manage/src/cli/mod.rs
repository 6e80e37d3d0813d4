//! The command line.

mod agent;
mod coding_agent;
mod console;
mod data;
mod egress;
mod forward;
mod lifecycle;
mod logs;
mod page;
mod print;
mod reports;
mod tools;
mod upkeep;
mod verify;
mod workspace;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use report::error;

use crate::backends::BackendFlags;

/// Runs unreviewed apps in hardened, time-limited sandboxes, on Docker or Kubernetes.
#[derive(Parser)]
#[command(
    name = "manage",
    version,
    after_help = "Begin with `manage start demo`, then `manage verify demo`."
)]
struct Cli {
    #[command(flatten)]
    backend: BackendFlags,
    #[command(subcommand)]
    command: AnyCommand,
}

#[derive(Subcommand)]
enum AnyCommand {
    #[command(flatten)]
    Lifecycle(lifecycle::LifecycleCommand),
    #[command(flatten)]
    CodingAgent(coding_agent::CodingAgentCommand),
    #[command(flatten)]
    Verify(verify::VerifyCommand),
    #[command(flatten)]
    Reports(reports::ReportCommand),
    #[command(flatten)]
    Page(page::PageCommand),
    #[command(flatten)]
    Forward(forward::ForwardCommand),
    #[command(flatten)]
    Data(data::DataCommand),
    #[command(flatten)]
    Tools(tools::ToolCommand),
    #[command(flatten)]
    Workspace(workspace::WorkspaceCommand),
    #[command(flatten)]
    Agent(agent::AgentCommand),
    #[command(flatten)]
    Egress(egress::EgressCommand),
    #[command(flatten)]
    Upkeep(upkeep::UpkeepCommand),
}

/// The `manage` program. It is no part of the library's API.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let Cli { backend, command } = Cli::parse();
    backend.apply();
    report::events::listen(print::show);
    host::scratch::choose_folder();
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
            let outcome = runtime.block_on(command.run());
            // A read of stdin cannot be cancelled, and must not keep the program alive.
            runtime.shutdown_background();
            outcome
        });
    outcome.map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
        let reader_left =
            error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::BrokenPipe);
        if !(reader_left && error.chain().len() == 1) {
            print::note(error::render(&error));
        }
        ExitCode::FAILURE
    })
}

impl AnyCommand {
    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Lifecycle(command) => command.run().await,
            Self::CodingAgent(command) => command.run().await,
            Self::Verify(command) => command.run().await,
            Self::Reports(command) => command.run().await,
            Self::Page(command) => command.run().await,
            Self::Forward(command) => command.run().await,
            Self::Data(command) => command.run().await,
            Self::Tools(command) => command.run().await,
            Self::Workspace(command) => command.run().await,
            Self::Agent(command) => command.run().await,
            Self::Egress(command) => command.run().await,
            Self::Upkeep(command) => command.run().await,
        }
    }
}
