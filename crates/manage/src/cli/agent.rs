//! `mcp`, and the server for the Python package.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use config::settings::{Flags, MergedSettings};
use model::spec::{InstanceName, ServiceName, Span};
use report::Hint;

use crate::agent::SandboxSource;
use crate::mcp::{self, ContainerPer};
use crate::{backends, python};

/// The container ends with its session in any case, and a session may take a working day.
const SESSION_TTL: Span = Span::from_secs(24 * 3600);

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is one value in the whole program")]
pub(super) enum AgentCommand {
    /// Serve a shell, files and Python to an MCP host, on stdin and stdout
    Mcp {
        /// Give each command a container of its own, and not one to the whole session
        #[arg(long, conflicts_with = "name")]
        fresh: bool,
        #[command(flatten)]
        target: InstanceOrFlags,
    },
    /// Serve the Python package
    #[command(name = "bridge", hide = true)]
    Python {
        #[arg(long)]
        protocol: u32,
        /// Whatever another version passes
        #[arg(allow_hyphen_values = true)]
        rest: Vec<String>,
    },
}

#[derive(clap::Args)]
pub(super) struct InstanceOrFlags {
    /// Work in this running instance, and not in a new container
    #[arg(conflicts_with = "Flags")]
    name: Option<InstanceName>,
    /// The instance's service, if it has several
    #[arg(long, value_name = "S", requires = "name")]
    service: Option<ServiceName>,
    #[command(flatten)]
    flags: Flags,
}

impl AgentCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Mcp { fresh: true, target } => {
                mcp::serve(target.source(None).await?, ContainerPer::Command).await?
            }
            Self::Mcp { fresh: false, target } => {
                mcp::serve(target.source(Some(SESSION_TTL)).await?, ContainerPer::Session).await?
            }
            Self::Python { protocol: python::PROTOCOL, .. } => python::serve().await?,
            Self::Python { .. } => {
                return Err(anyhow!(
                    "the Python package and this manage are of different versions"
                )
                .hint("install the wheel, which has both"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl InstanceOrFlags {
    async fn source(self, default_ttl: Option<Span>) -> Result<SandboxSource> {
        if let Some(name) = self.name {
            return SandboxSource::instance(name, self.service).await;
        }
        let mut settings = MergedSettings::for_one_off(&self.flags, backends::READ_COMPOSE).await?;
        if let Some(ttl) = default_ttl.filter(|_| !settings.is_stated("ttl")) {
            settings.spec.ttl = ttl;
        }
        SandboxSource::one_offs(settings).await
    }
}
