//! `egress`, `allow` and `revoke`.

mod change;
mod keyboard;
mod prompt;

use std::future::pending;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use backend::{Container, LogQuery};
use config::hosts::{self, HostEntry};
use model::audit::{self, Standing};
use model::record::Record;
use model::spec::InstanceName;
use report::Hint;
use serde_json::json;
use tokio::io::AsyncBufReadExt;
use tokio::sync::Mutex;
use tokio_util::io::StreamReader;
use wire::audit::{AUDIT_FILE, AuditRecord, VERSION};
use wire::egress::Waiting;

use self::prompt::Prompt;
use crate::backends;
use crate::cli::print;
use crate::instance::{BUILD_AUDIT_FILE, HOST_FILES, HostAction, Instance, hosts_in};

#[derive(clap::Subcommand)]
pub(super) enum EgressCommand {
    /// Show which hosts the app reached, which it was denied, and which wait for an answer
    Egress {
        /// The instance
        name: InstanceName,
        /// Print the latest records, and keep printing until the instance ends. On a terminal,
        /// also ask about each host that waits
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
    Allow {
        #[command(flatten)]
        named: HostArguments,
        /// Also add them to `egress` in the instance's settings file
        #[arg(long)]
        save: bool,
    },
    /// Take hosts off an instance's allowlist and close their tunnels, or refuse ones that wait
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
                match instance.egress() {
                    _ if build => show_builds(&instance, json).await,
                    Some(egress) if follow => return self::follow(&instance, egress, json).await,
                    _ if follow || json => show_records(&instance, json).await,
                    _ => show_table(&instance).await,
                }
            }
            Self::Allow { named, save } => named.apply(HostAction::Allow, save).await,
            Self::Revoke(named) => named.apply(HostAction::Revoke, false).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn follow(instance: &Instance, egress: &Container, json: bool) -> Result<ExitCode> {
    let screen = Mutex::new(());
    let printing = async {
        let query = LogQuery { follow: true, stdout_only: true, last_lines: None };
        let mut lines = StreamReader::new(instance.backend.logs(egress, query)).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            let _screen = screen.lock().await;
            show(&audit::parse_line(&line)?, json)?;
        }
        Ok(ExitCode::SUCCESS)
    };
    let prompt = if json { None } else { Prompt::open(instance).await };
    let Some(prompt) = prompt else { return printing.await };
    let asking = async {
        prompt.run(&screen).await?;
        pending().await
    };
    // Caught, so that the terminal gets its modes back.
    let stop = host::signals::stop_requested()?;
    tokio::select! {
        ended = printing => ended,
        failed = asking => failed,
        signal = stop => Ok(ExitCode::from(128 + signal.as_raw_value() as u8)),
    }
}

async fn show_records(instance: &Instance, json: bool) -> Result<()> {
    let (records, waiting) = tokio::join!(instance.read_state(AUDIT_FILE), waiting(instance));
    audit::parse(&records?.unwrap_or_default())?.iter().try_for_each(|it| show(it, json))?;
    waiting.into_iter().try_for_each(|Waiting { host, since, connections }| {
        print::json_line(&json!({
            "v": VERSION, "time": since, "count": connections, "event": "waiting", "host": host,
        }))
    })
}

async fn show_table(instance: &Instance) -> Result<()> {
    // In one visit, since each visit to a stopped instance costs a container.
    let [record, changes, list] = HOST_FILES;
    let files = instance.read_states([AUDIT_FILE, BUILD_AUDIT_FILE, record, changes, list]);
    let [records, builds, host_files @ ..] = files.await?;
    let spec = host_files[0].as_deref().map(Record::parse).transpose()?.map(|record| record.spec);
    let asks = spec.as_ref().is_some_and(|spec| spec.ask);
    let standing = Standing {
        listed: hosts_in(host_files)?.0,
        waiting: if asks { waiting(instance).await } else { Vec::new() },
        is_transparent: spec.is_some_and(|spec| spec.transparent),
        now: instance.backend.now().await?,
    };
    print::out(audit::report(
        &instance.name,
        audit::parse(&records.unwrap_or_default())?,
        &standing,
    ))?;
    if !audit::parse(&builds.unwrap_or_default())?.is_empty() {
        print::note(format!(
            "Its builds asked for hosts too: `manage egress {} --build`",
            instance.name
        ));
    }
    Ok(())
}

async fn waiting(instance: &Instance) -> Vec<Waiting> {
    instance.describe().await.map(|described| described.waiting).unwrap_or_default()
}

fn show(record: &AuditRecord, json: bool) -> Result<()> {
    if json { print::json_line(record) } else { print::out(audit::line(record)) }
}

async fn show_builds(instance: &Instance, json: bool) -> Result<()> {
    let records = instance.build_audit().await?;
    if json {
        return records.iter().try_for_each(|record| print::out(serde_json::to_string(record)?));
    }
    print::out(audit::build_table(&records))
}

impl HostArguments {
    async fn apply(self, action: HostAction, save: bool) -> Result<()> {
        let named = hosts::expand(&self.hosts, Path::new(""))?;
        if named.is_empty() {
            return Err(anyhow!("no host was named").hint("give a name such as api.example.com"));
        }
        let instance = Instance::containers_of(&backends::connect().await?, &self.name).await?;
        if save {
            change::save(&instance, &named).await?;
        }
        change::change(&instance, &named, action).await
    }
}
