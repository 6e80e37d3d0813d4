//! `egress`, `allow` and `revoke`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use backend::LogQuery;
use config::hosts::{self, HostEntry};
use model::audit;
use model::spec::InstanceName;
use report::Hint;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use wire::audit::{AUDIT_FILE, AuditRecord};

use crate::backends;
use crate::cli::ui;
use crate::instance::{BUILD_AUDIT_FILE, HOST_FILES, HostAction, Instance, hosts_in};

#[derive(clap::Subcommand)]
pub(super) enum EgressCommand {
    /// Show which hosts the app reached, and which it was denied
    Egress {
        /// The instance
        name: InstanceName,
        /// Print the latest records, and keep printing until the instance ends
        #[arg(short, long)]
        follow: bool,
        /// Show what its builds reached instead
        #[arg(long, conflicts_with = "follow")]
        build: bool,
        /// Print the records as JSON, one a line
        #[arg(long)]
        json: bool,
    },
    /// Let an instance reach more hosts, at once and after later starts
    Allow(HostArguments),
    /// Take hosts off an instance's allowlist, and close their tunnels
    Revoke(HostArguments),
}

#[derive(clap::Args)]
pub(super) struct HostArguments {
    /// The instance
    name: InstanceName,
    /// An exact name, or @FILE for a file with one a line
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<HostEntry>,
}

impl EgressCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Egress { name, follow, build, json } => {
                let instance = Instance::find(&backends::connect().await?, &name).await?;
                if build {
                    show_builds(&instance, json).await
                } else {
                    show(&instance, follow, json).await
                }
            }
            Self::Allow(change) => change.apply(HostAction::Allow).await,
            Self::Revoke(change) => change.apply(HostAction::Revoke).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn show(instance: &Instance, follow: bool, json: bool) -> Result<()> {
    let print = |record: &AuditRecord| {
        ui::out(if json { serde_json::to_string(record)? } else { audit::line(record) })
    };
    if follow && let Some(egress) = instance.egress() {
        let query = LogQuery { follow, stdout_only: true, last_lines: None };
        let mut lines = StreamReader::new(instance.backend.logs(egress, query)).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            print(&audit::parse_line(&line)?)?;
        }
        return Ok(());
    }
    if follow || json {
        let records = instance.read_state(AUDIT_FILE).await?;
        return audit::parse(&records.unwrap_or_default())?.iter().try_for_each(print);
    }
    // In one visit, since each visit to a stopped instance costs a container.
    let [record, changes, list] = HOST_FILES;
    let [records, builds, host_files @ ..] =
        instance.read_states([AUDIT_FILE, BUILD_AUDIT_FILE, record, changes, list]).await?;
    let (records, (hosts, _)) =
        (audit::parse(&records.unwrap_or_default())?, hosts_in(host_files)?);
    ui::out(audit::report(&instance.name, records, &hosts, instance.backend.now().await?))?;
    if !audit::parse(&builds.unwrap_or_default())?.is_empty() {
        ui::note(format!(
            "Its builds asked for hosts too: `manage egress {} --build`",
            instance.name
        ));
    }
    Ok(())
}

async fn show_builds(instance: &Instance, json: bool) -> Result<()> {
    let records = instance.build_audit().await?;
    if json {
        return records.iter().try_for_each(|record| ui::out(serde_json::to_string(record)?));
    }
    ui::out(audit::build_table(&records))
}

impl HostArguments {
    async fn apply(self, action: HostAction) -> Result<()> {
        let named = hosts::expand(&self.hosts, Path::new(""))?;
        if named.is_empty() {
            return Err(anyhow!("no host was named").hint("give a name such as api.example.com"));
        }
        let instance = Instance::containers_of(&backends::connect().await?, &self.name).await?;
        let before = instance.change_hosts(&named, action).await;
        let before = before.with_context(|| format!("cannot change the hosts of {}", self.name))?;
        for host in &named {
            match (action, before.contains(host)) {
                (HostAction::Allow, false) => ui::note(format!("Allowed {host}")),
                (HostAction::Allow, true) => ui::note(format!("{host} was allowed already")),
                (HostAction::Revoke, true) => ui::note(format!("Revoked {host}")),
                (HostAction::Revoke, false) => ui::warn(format!("{host} was not on the allowlist")),
            }
        }
        Ok(())
    }
}
