//! The settings that `start`, `run` and `mcp` take on the command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use model::spec::{Cpus, ImageName, RuntimeName, ServiceName, Size, VariableName, WritablePath};

use super::ProgramSettings;
use crate::hosts;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Flags {
    /// Read settings from this file
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// The app's image, or `toolbox` for the built-in one with a shell and common tools
    #[arg(long)]
    pub image: Option<ImageName>,
    /// Run this Compose file; a further one is merged over it (repeatable)
    #[arg(long, value_name = "FILE", conflicts_with = "image")]
    pub compose: Vec<PathBuf>,
    /// Let a stack have the values of .env that it names. `start` gives a CODE where one is needed
    #[arg(long, value_name = "CODE", num_args = 0..=1, require_equals = true)]
    pub pass_dotenv: Option<Option<String>>,
    /// Allow HTTPS to this exact host, or to those listed in @FILE (repeatable)
    #[arg(long, value_name = "HOST")]
    pub allow: Vec<hosts::HostEntry>,
    /// Hold a connection to an unlisted host until `allow` or `revoke` answers
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub ask: Option<bool>,
    /// Keep this key of yours outside, and fill it into requests to these hosts (repeatable)
    #[arg(long, value_name = "NAME=HOST[,HOST]")]
    pub secret: Vec<String>,
    /// Copy this folder's files to /home/agent/workspace
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Let this path of the workspace travel, though git ignores it (repeatable)
    #[arg(long, value_name = "PATH")]
    pub include: Vec<PathBuf>,
    /// Set a variable that is not secret (repeatable)
    #[arg(long, value_name = "K=V", value_parser = assignment)]
    pub env: Vec<(String, String)>,
    /// Hand this variable of yours to the app, without storing its value (repeatable)
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
    /// Let the app write to this folder of its image; `/` gives it a throwaway layer (repeatable)
    #[arg(long, value_name = "[SERVICE:]PATH", value_parser = place_in_service)]
    pub writable: Vec<(Option<ServiceName>, WritablePath)>,
    /// Memory limit, such as 512m or 2g
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// CPU limit, such as 2 or 0.5
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpus>,
    /// Limit on processes and threads
    #[arg(long, value_name = "N")]
    pub pids: Option<super::file::Pids>,
    /// Limit on the data that it keeps on disk [default: 20g]
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Size>,
    /// Run the app under this runtime of the engine, such as runsc for gVisor
    #[arg(long, value_name = "NAME")]
    pub runtime: Option<RuntimeName>,
    /// If a program gives them, no file of the current folder counts unless it is named.
    #[arg(skip)]
    pub program: Option<ProgramSettings>,
}

fn place_in_service(text: &str) -> Result<(Option<ServiceName>, WritablePath)> {
    match text.split_once(':').filter(|_| !text.starts_with('/')) {
        Some((service, path)) => Ok((Some(service.parse()?), path.parse()?)),
        None => Ok((None, text.parse()?)),
    }
}

/// Reads `K=V`.
pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .context("expected K=V; to hand over a variable of yours, use --pass-env NAME")?;
    Ok((name.parse::<VariableName>()?.to_string(), value.to_owned()))
}
