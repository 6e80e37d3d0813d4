//! `verify`.

use std::process::ExitCode;

use anyhow::Result;
use model::spec::InstanceName;

use crate::cli::print;
use crate::instance::Instance;
use crate::{backends, verify};

#[derive(clap::Subcommand)]
pub(super) enum VerifyCommand {
    /// Check a running instance's isolation, from the engine and from inside; exit 1 on a failure
    Verify {
        /// The instance
        name: InstanceName,
        /// Also try a TLS handshake with each listed host
        #[arg(long)]
        online: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl VerifyCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let Self::Verify { name, online, json } = self;
        let instance = Instance::find(&backends::connect().await?, &name).await?;
        let report = verify::run(&instance, online).await?;
        if json { print::json(&report) } else { print::out(report.text()) }?;
        Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
