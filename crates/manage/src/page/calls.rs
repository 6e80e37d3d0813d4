//! All that the page can ask. Each call does what a command does, by the same functions.

use anyhow::Result;
use backend::SharedBackend;
use config::hosts;
use config::settings::grants;
use model::spec::{InstanceName, Span};
use report::text;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::logs::{Logs, LogsQuery};
use super::looks::Seen;
use super::overview::Overview;
use super::review::{self, PullRequest, ReviewQuery};
use super::traffic::{TrafficFeeds, TrafficQuery};
use crate::instance::{self, HostAction, Instance};
use crate::{status, verify};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Call {
    Instances {},
    Condition { of: Seen },
    Grants { of: Seen },
    Traffic(TrafficQuery),
    Logs(LogsQuery),
    Review(ReviewQuery),
    Verify { name: InstanceName },
    Allow { name: InstanceName, host: String },
    Revoke { name: InstanceName, host: String },
    Extend { name: InstanceName, by: Span },
    Stop { name: InstanceName },
    Pull(PullRequest),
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

    /// Returns JSON. `left` is cancelled when nobody waits for that any more.
    pub(super) async fn perform(&self, call: Call, left: &CancellationToken) -> Result<String> {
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
            Call::Review(query) => reply(review::of(backend, query, left).await?),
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
            Call::Pull(request) => reply(review::pull(backend, request).await?),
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

fn reply(value: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&value)?)
}
