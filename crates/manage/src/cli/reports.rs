//! `ls`, `status`, `logs` and `config`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use bollard::query_parameters::LogsOptions;
use futures_util::TryStreamExt;
use serde::Serialize;

use crate::compose::Project;
use crate::engine::{Engine, labels};
use crate::error::Hint;
use crate::instance::Instance;
use crate::instance::status::State;
use crate::settings::{Request, Settings};
use crate::spec::{InstanceName, ServiceName};
use crate::ui;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the instances
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show an instance's state, deadline, grants and disk use
    Status {
        /// The instance
        name: InstanceName,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the app's output
    Logs {
        /// The instance
        name: InstanceName,
        /// Keep printing until the app ends
        #[arg(short, long)]
        follow: bool,
        /// One service of a stack [default: all, each line under its service's name]
        #[arg(long, value_name = "S")]
        service: Option<ServiceName>,
    },
    /// Print an instance's settings, or for a new name those that `start` would use here
    Config {
        /// The instance
        name: InstanceName,
        /// Print the Compose file that it was last started from
        #[arg(long)]
        compose: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

/// One row of `ls`.
#[derive(Serialize)]
pub(super) struct Summary {
    pub(super) name: InstanceName,
    pub(super) state: State,
    pub(super) urls: Vec<String>,
    /// RFC 3339.
    pub(super) deadline: Option<String>,
    /// Absent unless an app runs.
    pub(super) seconds_left: Option<u64>,
    pub(super) images: Vec<String>,
}

impl Command {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let engine = Engine::connect().await?;
        match self {
            Self::Ls { json } => list(&engine, json).await,
            Self::Status { name, json } => {
                super::status::show(&Instance::find(&engine, &name).await?, json).await
            }
            Self::Logs { name, follow, service } => {
                logs(&Instance::find(&engine, &name).await?, service.as_ref(), follow).await
            }
            Self::Config { name, compose, json } => {
                config(&Instance::look_up(&engine, &name).await?, compose, json).await
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Summary {
    pub(super) fn of(instance: &Instance, now: u64) -> Self {
        let (state, deadline) = (instance.state(now), instance.deadline());
        let is_alive = state.is_alive();
        let mut images: Vec<_> =
            instance.apps().map(|app| app.label(labels::IMAGE).to_owned()).collect();
        images.sort();
        images.dedup();
        Self {
            name: instance.name.clone(),
            state,
            urls: if is_alive { instance.urls() } else { Vec::new() },
            deadline: deadline.map(timestamp),
            seconds_left: deadline
                .filter(|_| is_alive)
                .map(|deadline| deadline.saturating_sub(now)),
            images,
        }
    }
}

pub(super) fn timestamp(unix_seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds)).to_string()
}

async fn list(engine: &Engine, json: bool) -> Result<()> {
    let (all, now) = tokio::try_join!(Instance::all(engine), engine.now())?;
    let instances = all.iter().filter(|instance| instance.exists() && !instance.is_one_off());
    let summaries: Vec<_> = instances.map(|instance| Summary::of(instance, now)).collect();
    if json {
        return ui::json(&summaries);
    }
    let header = ["NAME", "STATE", "TIME LEFT", "URL", "IMAGE"].map(String::from);
    let rows = summaries.iter().map(|row| {
        let left = row.seconds_left.map(ui::duration).unwrap_or_default();
        [
            row.name.to_string(),
            row.state.to_string(),
            left,
            row.urls.join(" "),
            row.images.join(", "),
        ]
    });
    ui::out(ui::table([header].into_iter().chain(rows)))
}

async fn logs(instance: &Instance, service: Option<&ServiceName>, follow: bool) -> Result<()> {
    ensure!(
        instance.apps().next().is_some(),
        "{} is stopped, and its log went with its containers",
        instance.name
    );
    let apps: Vec<_> = match service {
        None if instance.apps().count() > 1 => instance.apps().collect(),
        _ => vec![instance.app(service)?],
    };
    let options = LogsOptions { follow, stdout: true, stderr: true, ..LogsOptions::default() };
    let streams = apps.iter().map(|app| {
        let prefix = if apps.len() > 1 { format!("{} | ", app.service()) } else { String::new() };
        let lines = instance.engine.docker.logs(&app.id, Some(options.clone()));
        Box::pin(lines.map_ok(move |line| [prefix.as_bytes(), line.as_ref()].concat()))
    });
    let mut lines = futures_util::stream::select_all(streams);
    let is_terminal = std::io::stdout().is_terminal();
    while let Some(mut line) = lines.try_next().await? {
        if is_terminal {
            line = ui::printable_lines(&ui::without_colours(&String::from_utf8_lossy(&line)))
                .into_bytes();
        }
        ui::bytes(&line)?;
    }
    Ok(())
}

async fn config(instance: &Instance, compose: bool, json: bool) -> Result<()> {
    if compose {
        let record = instance.clone().existing()?.record().await?;
        let launch = record.launch().hint(format!("manage start {}", instance.name))?;
        return ui::out(Project::new(launch).to_yaml()?);
    }
    let spec = match instance.stored().await? {
        Some(stored) => crate::spec::Spec { egress: stored.hosts, ..stored.record.spec },
        None => Settings::for_instance(&Request::default(), None).await?.spec,
    };
    let shown = crate::settings::shown::settings(&spec);
    if json {
        ui::json(&shown)
    } else {
        ui::out(ui::printable_lines(serde_yaml::to_string(&shown)?.trim_end()))
    }
}
