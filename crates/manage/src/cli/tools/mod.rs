//! `exec`, `run`, `fs`, `cp` and `repl`.

mod commands;
mod files;
mod repl;

use std::process::ExitCode;

use anyhow::Result;
use model::spec::{InstanceName, ServiceName};
use report::error;
use wire::layout::EXIT_OUR_FAULT;

use crate::backends;
use crate::cli::print;
use crate::tools::Sandbox;

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is one value in the whole program")]
pub(crate) enum ToolCommand {
    /// Run a command in a running instance
    Exec(commands::ExecArguments),
    /// Run one command in a fresh container that is removed afterwards
    Run(commands::RunArguments),
    /// List, read, write, edit and search an instance's files
    #[command(subcommand)]
    Fs(files::Fs),
    /// Copy a file or folder into or out of an instance
    Cp(files::Cp),
    /// Open a Python session in a running instance
    Repl(repl::Prompt),
}

/// One container of an instance.
#[derive(clap::Args)]
struct ServiceArguments {
    /// The instance
    name: InstanceName,
    /// The service, if the instance has several
    #[arg(long, value_name = "S")]
    service: Option<ServiceName>,
}

impl ServiceArguments {
    async fn open(&self) -> Result<Sandbox> {
        Sandbox::open(&backends::connect().await?, &self.name, self.service.as_ref()).await
    }
}

impl ToolCommand {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Exec(exec) => Ok(exec.run().await.unwrap_or_else(our_fault)),
            Self::Run(run) => Ok(run.run().await.unwrap_or_else(our_fault)),
            Self::Fs(fs) => fs.run().await.map(|()| ExitCode::SUCCESS),
            Self::Cp(cp) => cp.run().await.map(|()| ExitCode::SUCCESS),
            Self::Repl(prompt) => prompt.run().await.map(|()| ExitCode::SUCCESS),
        }
    }
}

/// Exit code 1 belongs to the command.
fn our_fault(error: anyhow::Error) -> ExitCode {
    print::note(error::render(&error));
    ExitCode::from(EXIT_OUR_FAULT)
}
