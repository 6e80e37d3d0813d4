//! The list of all instances. It waits for no container: each row has what its meters last read.

use std::time::{Duration, Instant};

use anyhow::Result;
use backend::{Container, SharedBackend};
use serde::Serialize;

use super::feeds::Feeds;
use super::looks::revision;
use super::meters::{Asking, Meter, Pace, Usage};
use crate::instance::Instance;
use crate::status::{self, Summary};

/// A browser lets a hidden tab ask about once a minute.
const UNWATCHED: Duration = Duration::from_secs(90);

/// The meters go by their containers' IDs.
#[derive(Default)]
pub(super) struct Overview {
    pace: Pace,
    apps: Feeds<String, Meter<Usage>>,
    proxies: Feeds<String, Meter<Asking>>,
}

#[derive(Serialize)]
pub(super) struct Row {
    #[serde(flatten)]
    summary: Summary,
    needs_forward: bool,
    revision: String,
    services: Vec<ServiceRow>,
    /// How many hosts wait for an answer.
    waiting: usize,
}

#[derive(Serialize)]
struct ServiceRow {
    name: String,
    running: bool,
    usage: Option<Usage>,
}

impl Overview {
    pub(super) async fn list(&self, backend: &SharedBackend) -> Result<Vec<Row>> {
        let (instances, now) = status::listed(backend).await?;
        let began = Instant::now();
        // The apps first, since meters are opened in this order.
        let mut rows = Vec::from_iter(instances.iter().map(|instance| self.row(instance, now)));
        for (row, instance) in rows.iter_mut().zip(&instances) {
            let Some(Asking { waiting, limits }) = self.asking(instance) else { continue };
            row.waiting = waiting;
            // gVisor hides the limit on CPU from the supervisor.
            for usage in row.services.iter_mut().filter_map(|service| service.usage.as_mut()) {
                usage.cpu.limit = usage.cpu.limit.or(limits.map(|it| it.cpus.count()));
            }
        }
        self.apps.drop_unused_since(began);
        self.proxies.drop_unused_since(began);
        self.pace.read_again();
        Ok(rows)
    }

    pub(super) fn drop_unwatched(&self) {
        self.apps.drop_unused_for(UNWATCHED);
        self.proxies.drop_unused_for(UNWATCHED);
    }

    fn row(&self, instance: &Instance, now: u64) -> Row {
        let service = |app: &Container| {
            let open = || Meter::of_app(instance, &app.service, &self.pace);
            let meter = app.running.then(|| self.apps.get(app.id.clone(), open));
            let usage = meter.and_then(|meter| meter.reading());
            ServiceRow { name: app.service.clone(), running: app.running, usage }
        };
        let mut services = Vec::from_iter(instance.apps().map(service));
        services.sort_by(|a, b| a.name.cmp(&b.name));
        let summary = Summary::of(instance, now);
        let needs_forward = summary.needs_forward;
        Row { summary, needs_forward, revision: revision(instance), services, waiting: 0 }
    }

    fn asking(&self, instance: &Instance) -> Option<Asking> {
        let egress = instance.egress().filter(|egress| egress.running)?;
        self.proxies.get(egress.id.clone(), || Meter::of_proxy(instance, &self.pace)).reading()
    }
}
