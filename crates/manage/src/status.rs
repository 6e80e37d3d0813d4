//! What `ls` and `status` say of an instance.

mod service;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use backend::{SharedBackend, State};
use egress_policy::Hostname;
use futures_util::future::join_all;
use model::Owner;
use model::plan::Wiring;
use model::spec::InstanceName;
use report::text;
use serde::Serialize;
use wire::disk::Excess;
use wire::egress::Waiting;

use self::service::{PortReport, ServiceReport};
use crate::disk;
use crate::instance::{Examination, Instance};
use crate::unwritable::Unwritable;

/// One row of `ls`.
#[derive(Serialize)]
pub(crate) struct Summary {
    pub(crate) name: InstanceName,
    pub(crate) state: State,
    pub(crate) urls: Vec<String>,
    /// RFC 3339.
    pub(crate) deadline: Option<String>,
    /// Absent unless an app runs.
    pub(crate) seconds_left: Option<u64>,
    pub(crate) images: Vec<String>,
    /// It is a sandbox of `run`, `mcp` or Python, which keeps nothing.
    pub(crate) one_off: bool,
    /// It has ports, to which only `manage forward` leads.
    #[serde(skip)]
    pub(crate) needs_forward: bool,
}

impl Summary {
    pub(crate) fn of(instance: &Instance, now: u64) -> Self {
        let (state, deadline) = (instance.state(now), instance.deadline());
        let is_alive = state.is_alive();
        let mut images: Vec<_> = instance.apps().map(|app| app.image.clone()).collect();
        images.sort();
        images.dedup();
        let ports = instance.egress().filter(|_| is_alive).map_or(&[][..], |it| &it.host_ports);
        let needs_forward = !ports.is_empty() && instance.backend.wiring() == Wiring::Pod;
        Self {
            name: instance.name.clone(),
            state,
            needs_forward,
            urls: ports
                .iter()
                .filter(|_| !needs_forward)
                .map(|port| format!("http://127.0.0.1:{port}"))
                .collect(),
            deadline: deadline.map(text::timestamp),
            seconds_left: deadline
                .filter(|_| is_alive)
                .map(|deadline| deadline.saturating_sub(now)),
            images,
            one_off: instance.is_one_off(),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct StatusReport {
    #[serde(flatten)]
    summary: Summary,
    /// Why it is not simply running.
    problems: Vec<String>,
    #[serde(skip)]
    remedies: BTreeSet<String>,
    services: Vec<ServiceReport>,
    egress: BTreeSet<Hostname>,
    /// The unlisted hosts to which connections wait for an answer.
    waiting: Vec<Waiting>,
    forwards: Vec<ForwardReport>,
    volumes: Vec<String>,
    disk_bytes: Option<u64>,
}

#[derive(Serialize)]
struct ForwardReport {
    name: String,
    /// `host:PORT` for the back end's host.
    to: String,
}

/// What is amiss with an instance, for a page that has the rest.
#[derive(Serialize)]
pub(crate) struct Condition {
    state: State,
    problems: Vec<String>,
    remedies: BTreeSet<String>,
    /// Only while no app runs, whose supervisor would tell.
    disk_bytes: Option<u64>,
}

pub(crate) async fn list(backend: &SharedBackend) -> Result<Vec<Summary>> {
    let (instances, now) = listed(backend).await?;
    Ok(instances.iter().map(|instance| Summary::of(instance, now)).collect())
}

/// Those that `ls` shows, and the back end's time.
pub(crate) async fn listed(backend: &SharedBackend) -> Result<(Vec<Instance>, u64)> {
    let (mut all, now) = tokio::try_join!(Instance::all(backend), backend.now())?;
    // What is left of a one-off that has ended is for `gc`.
    all.retain(|it| it.exists() && (!it.is_one_off() || it.state(now).is_alive()));
    Ok((all, now))
}

pub(crate) async fn of(instance: &Instance) -> Result<StatusReport> {
    let (report, disk_bytes) = tokio::join!(unmeasured(instance), disk_usage(instance));
    Ok(StatusReport { disk_bytes, ..report? })
}

pub(crate) async fn condition(instance: &Instance) -> Result<Condition> {
    let report =
        if instance.has_running_app() { unmeasured(instance).await } else { of(instance).await };
    let StatusReport { summary, problems, remedies, disk_bytes, .. } = report?;
    Ok(Condition { state: summary.state, problems, remedies, disk_bytes })
}

async fn unmeasured(instance: &Instance) -> Result<StatusReport> {
    let mut report = disk::blaming(&instance.backend, gather(instance)).await?;
    // A container that is just ending is listed as running, and does not answer.
    if report.summary.state == State::Degraded {
        let later = instance.refresh().await?;
        let running = |it: &Instance| it.members().filter(|member| member.running).count();
        if running(&later) != running(instance) {
            report = gather(&later).await?;
        }
    }
    Ok(report)
}

async fn gather(instance: &Instance) -> Result<StatusReport> {
    let mut summary = Summary::of(instance, instance.backend.now().await?);
    let (stored, shortage) = tokio::join!(instance.stored(), disk::shortage(&instance.backend));
    let stored = stored?;
    let excesses = match &stored {
        Some(stored) if summary.state == State::Stopped => {
            instance.kept_excesses(&stored.record).await?
        }
        _ => instance.excesses().await,
    };
    let ended = || excesses.iter().map(|(service, why)| format!("{service} was ended: {why}"));
    let mut found = Examination::default();
    let mut problems = match summary.state {
        State::Expired => ended().collect(),
        State::Stopped => {
            let ending = stored.as_ref().and_then(|stored| stored.ending.as_ref());
            if let Some(ending) = ending.filter(|ending| ending.expired) {
                (summary.state, summary.deadline) =
                    (State::Expired, Some(text::timestamp(ending.at)));
            }
            ended().collect()
        }
        _ => {
            found = instance.examine().await?;
            found.problems.clone()
        }
    };
    if summary.state == State::Running && !problems.is_empty() {
        summary.state = State::Degraded;
    }
    let causes =
        excesses.into_values().chain(shortage.is_some().then_some(Excess::BytesUnderFloor));
    let mut remedies: BTreeSet<_> = causes.map(|cause| remedy(&instance.name, cause)).collect();
    let launch = stored.as_ref().and_then(|stored| stored.record.launch.as_ref());
    if let Some(launch) = launch.filter(|_| !instance.is_one_off()) {
        let (plan, is_alive) = (&launch.plan, summary.state.is_alive());
        let found = Unwritable::in_logs(instance, plan).await;
        problems.extend(found.iter().map(Unwritable::problem));
        remedies.extend((!found.is_empty()).then(|| Unwritable::remedy(plan, &found, is_alive)));
    }
    if remedies.is_empty() && summary.state == State::Degraded && !instance.is_one_off() {
        remedies.insert(format!("manage start {}", instance.name));
    }
    if summary.state == State::Running && found.ailments().next().is_some() {
        summary.state = State::Degraded;
    }
    for (service, ailment) in found.ailments() {
        problems.push(ailment);
        remedies.insert(format!("manage logs {} --service {service}", instance.name));
    }
    problems.extend(shortage);

    let planned = stored.iter().flat_map(|stored| &stored.record.launch);
    let ports = planned.flat_map(|launch| &launch.plan.ports).enumerate();
    let ports = ports.map(|(index, port)| (port, summary.urls.get(index)));
    let published = Vec::from_iter(ports.filter(|(_, url)| url.is_some() || summary.needs_forward));
    let mut services: Vec<_> = instance
        .apps()
        .map(|app| {
            let ports = published.iter().filter(|(port, _)| port.service.as_str() == app.service);
            let ports = ports.map(|(port, url)| PortReport { port: port.app, url: url.cloned() });
            ServiceReport::new(app, found.statuses.get(&app.service), ports.collect())
        })
        .collect();
    services.sort_by(|a, b| a.name.cmp(&b.name));
    let spec = stored.as_ref().map(|stored| &stored.record.spec);
    if let Some(spec) = spec.filter(|_| summary.images.is_empty()) {
        summary.images = spec.services.iter().map(|service| service.image.to_string()).collect();
    }
    let forwards = spec
        .into_iter()
        .flat_map(|spec| &spec.forwards)
        .map(|(name, forward)| ForwardReport { name: name.to_string(), to: forward.to_string() });
    let forwards = forwards.collect();
    let data = instance.volumes.iter().filter(|volume| !volume.is_transient());
    let volumes =
        data.map(|volume| volume.name.clone()).collect::<BTreeSet<_>>().into_iter().collect();
    let asks = spec.is_some_and(|spec| spec.ask);
    let described = if asks { instance.describe().await } else { None };
    let waiting = described.map(|it| it.waiting).unwrap_or_default();
    let egress = stored.map(|stored| stored.hosts).unwrap_or_default();
    Ok(StatusReport {
        summary,
        problems,
        remedies,
        services,
        egress,
        waiting,
        forwards,
        volumes,
        disk_bytes: None,
    })
}

/// Bytes, as the data's owners find them. `None` if that takes too long.
async fn disk_usage(instance: &Instance) -> Option<u64> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for volume in &instance.volumes {
        if let Some(owner) = volume.owner.filter(|owner| *owner != Owner::PADDOCK) {
            by_owner.entry(owner).or_default().push(volume.name.clone());
        }
    }
    let counts = by_owner
        .iter()
        .map(|(owner, names)| instance.backend.measure(&instance.name, *owner, names));
    let total: Option<u64> = join_all(counts).await.into_iter().map(Result::ok).sum();
    total.filter(|_| !by_owner.is_empty())
}

fn remedy(name: &InstanceName, cause: Excess) -> String {
    if !cause.is_over_limit() {
        return cause.remedy().to_owned();
    }
    format!(
        "`manage fs rm {name} PATH` deletes data, and `manage start {name} --disk SIZE` allows more"
    )
}

impl StatusReport {
    pub(crate) fn text(&self) -> String {
        let Summary { name, state, urls, deadline, seconds_left, images, .. } = &self.summary;
        let mut rows = vec![("name", name.to_string()), ("state", state.to_string())];
        rows.extend(self.problems.iter().map(|problem| ("problem", problem.clone())));
        rows.extend(self.remedies.iter().map(|remedy| ("remedy", remedy.clone())));
        let asking = format!("`manage egress {name} --follow` asks about each host");
        rows.extend((!self.waiting.is_empty()).then_some(("remedy", asking)));
        let left = seconds_left
            .map(|left| format!(" ({} left)", text::duration(left)))
            .unwrap_or_default();
        rows.extend(deadline.iter().map(|deadline| ("deadline", format!("{deadline}{left}"))));
        rows.extend(urls.iter().map(|url| {
            let target = self.services.iter().filter(|_| urls.len() > 1).find_map(|service| {
                let found = service.ports.iter().find(|port| port.url.as_ref() == Some(url))?;
                Some(format!(" to {}:{}", service.name, found.port))
            });
            ("url", url.clone() + &target.unwrap_or_default())
        }));
        rows.extend(
            self.summary
                .needs_forward
                .then(|| ("url", format!("`manage forward {name}` gives one"))),
        );
        rows.extend(images.iter().map(|image| ("image", image.clone())));
        rows.extend(self.services.iter().flat_map(ServiceReport::rows));
        rows.extend(self.egress.iter().map(|host| ("egress", host.to_string())));
        rows.extend(self.egress.is_empty().then(|| ("egress", "no hosts".to_owned())));
        rows.extend(self.waiting.iter().map(|waiting| ("waiting", waiting.host.clone())));
        rows.extend(
            self.forwards
                .iter()
                .map(|forward| ("forward", format!("{} to {}", forward.name, forward.to))),
        );
        rows.extend(self.volumes.iter().map(|volume| ("volume", volume.clone())));
        rows.extend(self.disk_bytes.map(|bytes| ("disk", text::BinaryBytes(bytes).to_string())));
        text::table(rows.into_iter().map(|(key, value)| [key.to_owned(), value]))
    }
}
