//! All that the page can ask. Each call does what a command does, by the same functions.

use std::path::PathBuf;

use anyhow::{Context, Result};
use backend::SharedBackend;
use config::hosts;
use config::settings::grants;
use model::spec::{InstanceName, ServiceName, Span};
use report::text;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::logs::{Logs, LogsQuery};
use super::looks::Seen;
use super::overview::Overview;
use super::traffic::{TrafficFeeds, TrafficQuery};
use crate::instance::{self, HostAction, Instance};
use crate::{status, verify};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Call {
    Instances {},
    Condition {
        of: Seen,
    },
    Grants {
        of: Seen,
    },
    Traffic(TrafficQuery),
    Logs(LogsQuery),
    Review {
        of: Seen,
        service: Option<ServiceName>,
    },
    Verify {
        name: InstanceName,
    },
    Allow {
        name: InstanceName,
        host: String,
    },
    Revoke {
        name: InstanceName,
        host: String,
    },
    Extend {
        name: InstanceName,
        by: Span,
    },
    Stop {
        name: InstanceName,
    },
    /// All that a review showed, or with a path one held file.
    Pull {
        name: InstanceName,
        service: Option<ServiceName>,
        path: Option<PathBuf>,
        digest: String,
    },
}

pub(super) struct Calls {
    backend: SharedBackend,
    overview: Overview,
    traffic: TrafficFeeds,
    logs: Logs,
}

impl Calls {
    pub(super) fn new(backend: SharedBackend) -> Self {
        let (overview, traffic, logs) = Default::default();
        Self { backend, overview, traffic, logs }
    }

    /// Returns JSON.
    pub(super) async fn perform(&self, call: Call) -> Result<String> {
        let backend = &self.backend;
        match call {
            Call::Instances {} => reply(self.overview.list(backend).await?),
            Call::Condition { of } => reply(status::condition(&*of.look(backend).await?).await?),
            Call::Grants { of } => {
                let stored = of.look(backend).await?.stored().await?;
                reply(stored.map(|it| grants::of_record(&it.record, &it.hosts)))
            }
            Call::Traffic(query) => reply(self.traffic.answer(backend, query).await?),
            Call::Logs(query) => reply(self.logs.answer(backend, query).await?),
            Call::Review { of, service } => review(&*of.look(backend).await?, service).await,
            Call::Verify { name } => {
                reply(verify::run(&Instance::find(backend, &name).await?, false).await?)
            }
            Call::Allow { name, host } => self.change(&name, &host, HostAction::Allow).await,
            Call::Revoke { name, host } => self.change(&name, &host, HostAction::Revoke).await,
            Call::Extend { name, by } => {
                let (left, _) = instance::extend(backend, &name, by).await?;
                reply(format!("{name} now runs for {}", text::duration(left)))
            }
            Call::Stop { name } => reply(instance::stop(backend, &name).await?.words(&name)),
            Call::Pull { name, service, path, digest } => {
                let (instance, _lock) = Instance::lock(backend, &name).await?;
                let instance = instance.existing()?;
                let opened = instance.open_pull(service.as_ref(), path.as_slice()).await?;
                let changes = instance.apply_pull(opened, Some(&digest)).await?;
                let lines = [changes.lines(), changes.whereabouts()].concat();
                reply(json!({"is_complete": changes.is_complete(), "lines": lines}))
            }
        }
    }

    /// Lets go of the sessions and streams that no page has asked about for a while.
    pub(super) fn drop_unwatched(&self) {
        self.overview.drop_unwatched();
        self.traffic.drop_unwatched();
        self.logs.drop_unwatched();
    }

    async fn change(&self, name: &InstanceName, host: &str, action: HostAction) -> Result<String> {
        let host = hosts::one(host)?;
        let instance = Instance::containers_of(&self.backend, name).await?;
        let before = instance.change_hosts(&[host.clone()].into(), action).await?;
        reply(before.words(&host, action).unwrap_or_else(|warning| warning))
    }
}

/// `null` where there is no workspace to pull from.
async fn review(instance: &Instance, service: Option<ServiceName>) -> Result<String> {
    let record = if instance.is_one_off() { None } else { Some(instance.record().await?) };
    let Some((folder, layouts)) = record.and_then(|it| Some((it.spec.workspace?, it.layouts)))
    else {
        return reply(());
    };
    let service = service.or(layouts.keys().next().cloned()).context("it has no service")?;
    let review = instance.open_pull(Some(&service), &[]).await?.pull.review().await?;
    let (folder, services) = (folder.display().to_string(), Vec::from_iter(layouts.keys()));
    reply(json!({"folder": folder, "service": service, "services": services, "review": review}))
}

fn reply(value: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&value)?)
}
