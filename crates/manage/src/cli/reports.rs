//! `ls`, `status`, `logs` and `config`.

use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use config::settings::{StartRequest, Settings};
use model::spec::{InstanceName, ServiceName};
use report::{Hint, text};
use serde::Serialize;

use crate::compose::Project;
use crate::engine::{Engine, labels};
use crate::instance::Instance;
use crate::instance::status::State;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the instances, and the sandboxes of `run`, `mcp` and Python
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
        /// Print the output of the run before this one
        #[arg(long, conflicts_with = "follow")]
        previous: bool,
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
    /// It is a sandbox of `run`, `mcp` or Python, which keeps nothing.
    pub(super) one_off: bool,
}

impl Command {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let engine = Engine::connect().await?;
        match self {
            Self::Ls { json } => list(&engine, json).await,
            Self::Status { name, json } => {
                super::status::show(&Instance::find(&engine, &name).await?, json).await
            }
            Self::Logs { name, previous: true, service, .. } => {
                super::logs::show_saved(&Instance::find(&engine, &name).await?, service.as_ref())
                    .await
            }
            Self::Logs { name, follow, service, .. } => {
                super::logs::show(&Instance::find(&engine, &name).await?, service.as_ref(), follow)
                    .await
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
            one_off: instance.is_one_off(),
        }
    }
}

pub(super) fn timestamp(unix_seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds)).to_string()
}

async fn list(engine: &Engine, json: bool) -> Result<()> {
    let (all, now) = tokio::try_join!(Instance::all(engine), engine.now())?;
    // What is left of a one-off that has ended is for `gc`.
    let is_left_over = |it: &Instance| it.is_one_off() && !it.state(now).is_alive();
    let instances = all.iter().filter(|instance| instance.exists() && !is_left_over(instance));
    let summaries: Vec<_> = instances.map(|instance| Summary::of(instance, now)).collect();
    if json {
        return ui::json(&summaries);
    }
    let header = ["NAME", "STATE", "TIME LEFT", "URL", "IMAGE"].map(String::from);
    let rows = summaries.iter().map(|row| {
        let left = row.seconds_left.map(text::duration).unwrap_or_default();
        [
            row.name.to_string(),
            row.state.to_string(),
            left,
            row.urls.join(" "),
            row.images.join(", "),
        ]
    });
    ui::out(text::table([header].into_iter().chain(rows)))
}

async fn config(instance: &Instance, compose: bool, json: bool) -> Result<()> {
    if compose {
        let record = instance.clone().existing()?.record().await?;
        let launch = record.launch().hint(format!("manage start {}", instance.name))?;
        return ui::out(Project::new(launch).to_yaml()?);
    }
    let spec = match instance.stored().await? {
        Some(stored) => model::spec::Spec { egress: stored.hosts, ..stored.record.spec },
        None => Settings::for_instance(&StartRequest::default(), None).await?.spec,
    };
    let shown = config::settings::shown::settings(&spec);
    if json {
        ui::json(&shown)
    } else {
        ui::out(text::printable_lines(serde_yaml::to_string(&shown)?.trim_end()))
    }
}
