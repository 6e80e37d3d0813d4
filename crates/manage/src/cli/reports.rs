//! `ls`, `status`, `logs` and `config`.

use std::process::ExitCode;

use anyhow::Result;
use backend::SharedBackend;
use config::settings::{MergedSettings, spec_json, spec_yaml};
use model::spec::{InstanceName, ServiceName};
use report::{Hint, text};

use crate::cli::print;
use crate::instance::Instance;
use crate::{backends, status};

#[derive(clap::Subcommand)]
pub(super) enum ReportCommand {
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
    /// Print an instance's settings as a sandbox.yaml, or for a new name those that `start` would use here
    Config {
        /// The instance
        name: InstanceName,
        /// Print the Compose file, or the pod, that it was last started from
        #[arg(long)]
        compose: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl ReportCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let backend = backends::connect().await?;
        match self {
            Self::Ls { json } => list(&backend, json).await,
            Self::Status { name, json } => {
                let report = status::of(&Instance::find(&backend, &name).await?).await?;
                if json { print::json(&report) } else { print::out(report.text()) }
            }
            Self::Logs { name, previous: true, service, .. } => {
                super::logs::show_saved(&Instance::find(&backend, &name).await?, service.as_ref())
                    .await
            }
            Self::Logs { name, follow, service, .. } => {
                super::logs::show(&Instance::find(&backend, &name).await?, service.as_ref(), follow)
                    .await
            }
            Self::Config { name, compose, json } => {
                config(&Instance::look_up(&backend, &name).await?, compose, json).await
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(backend: &SharedBackend, json: bool) -> Result<()> {
    let summaries = status::list(backend).await?;
    if json {
        return print::json(&summaries);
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
    print::out(text::table([header].into_iter().chain(rows)))
}

async fn config(instance: &Instance, compose: bool, json: bool) -> Result<()> {
    if compose {
        let record = instance.clone().existing()?.record().await?;
        let launch = record.launch().hint(format!("manage start {}", instance.name))?;
        return print::out(instance.backend.render(launch)?);
    }
    let spec = match instance.stored().await? {
        Some(stored) => model::spec::Spec { egress: stored.hosts, ..stored.record.spec },
        None => {
            let settings = MergedSettings::preview(backends::READ_COMPOSE).await?;
            settings.tell_of_changes();
            settings.spec
        }
    };
    if json {
        print::json(&spec_json::of(&spec))
    } else {
        print::out(text::printable_lines(spec_yaml::of(&spec)?.trim_end()))
    }
}
