//! `doctor`, `gc` and `completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use crate::ui;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub(super) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::Cli::command(), "manage", &mut script);
                ui::bytes(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
