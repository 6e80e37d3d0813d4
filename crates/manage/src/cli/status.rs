//! `manage status`.

use std::collections::BTreeSet;

use anyhow::Result;
use egress_policy::Hostname;
use report::text;
use serde::Serialize;
use wire::disk::Excess;

use crate::instance::status::State;
use crate::instance::{Instance, kind_of};
use super::reports::{Summary, timestamp};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    /// Why it is not simply running.
    problems: Vec<String>,
    #[serde(skip)]
    remedies: BTreeSet<String>,
    services: Vec<ServiceReport>,
    egress: BTreeSet<Hostname>,
    forwards: Vec<ForwardReport>,
    volumes: Vec<String>,
    disk_bytes: Option<u64>,
}

#[derive(Serialize)]
struct ServiceReport {
    name: String,
    running: bool,
    exit_code: Option<i64>,
    ports: Vec<PortReport>,
}

#[derive(Serialize)]
struct PortReport {
    /// The service's own.
    port: u16,
    url: String,
}

#[derive(Serialize)]
struct ForwardReport {
    name: String,
    /// `host:PORT` for the engine's host.
    to: String,
}

pub(super) async fn show(instance: &Instance, json: bool) -> Result<()> {
    let mut report = instance.engine.naming_the_disk(gather(instance)).await?;
    // A container that is just ending is listed as running, and does not answer.
    if report.summary.state == State::Degraded {
        let later = instance.refresh().await?;
        let running = |it: &Instance| it.members().filter(|member| member.running).count();
        if running(&later) != running(instance) {
            report = gather(&later).await?;
        }
    }
    if json { ui::json(&report) } else { ui::out(report.text()) }
}

async fn gather(instance: &Instance) -> Result<Report> {
    let mut summary = Summary::of(instance, instance.engine.now().await?);
    let (stored, disk_bytes, shortage) = tokio::join!(
        instance.stored(),
        crate::data::disk_usage(instance),
        instance.engine.disk_shortage()
    );
    let stored = stored?;
    let excesses = match &stored {
        Some(stored) if summary.state == State::Stopped => {
            instance.kept_excesses(&stored.record).await?
        }
        _ => instance.excesses().await,
    };
    let ended = || excesses.iter().map(|(service, why)| format!("{service} was ended: {why}"));
    let mut problems = match summary.state {
        State::Expired => ended().collect(),
        State::Stopped => {
            let ending = stored.as_ref().and_then(|stored| stored.ending.as_ref());
            if let Some(ending) = ending.filter(|ending| ending.expired) {
                (summary.state, summary.deadline) = (State::Expired, Some(timestamp(ending.at)));
            }
            ended().collect()
        }
        _ => instance.problems().await?,
    };
    if summary.state == State::Running && !problems.is_empty() {
        summary.state = State::Degraded;
    }
    let causes =
        excesses.into_values().chain(shortage.is_some().then_some(Excess::BytesUnderFloor));
    let mut remedies: BTreeSet<_> = causes.map(|cause| remedy(instance, cause)).collect();
    if remedies.is_empty() && summary.state == State::Degraded && !instance.is_one_off() {
        remedies.insert(format!("manage start {}", instance.name));
    }
    problems.extend(shortage);

    let planned = stored.iter().flat_map(|stored| &stored.record.launch);
    let published: Vec<_> =
        planned.flat_map(|launch| &launch.plan.ports).zip(&summary.urls).collect();
    let mut services: Vec<_> = instance
        .apps()
        .map(|app| ServiceReport {
            name: app.service().to_owned(),
            running: app.running,
            exit_code: app.exit_code,
            ports: (published.iter())
                .filter(|(port, _)| port.service.as_str() == app.service())
                .map(|(port, url)| PortReport { port: port.app, url: url.to_string() })
                .collect(),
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
    let data = instance
        .volumes
        .iter()
        .filter(|volume| !kind_of(volume).is_some_and(|kind| kind.is_transient()));
    let volumes =
        data.map(|volume| volume.name.clone()).collect::<BTreeSet<_>>().into_iter().collect();
    let egress = stored.map(|stored| stored.hosts).unwrap_or_default();
    Ok(Report { summary, problems, remedies, services, egress, forwards, volumes, disk_bytes })
}

fn remedy(Instance { name, .. }: &Instance, cause: Excess) -> String {
    if !cause.is_over_limit() {
        return cause.remedy().to_owned();
    }
    format!(
        "`manage fs rm {name} PATH` deletes data, and `manage start {name} --disk SIZE` allows more"
    )
}

impl Report {
    fn text(&self) -> String {
        let Summary { name, state, urls, deadline, seconds_left, images, .. } = &self.summary;
        let mut rows = vec![("name", name.to_string()), ("state", state.to_string())];
        rows.extend(self.problems.iter().map(|problem| ("problem", problem.clone())));
        rows.extend(self.remedies.iter().map(|remedy| ("remedy", remedy.clone())));
        let left =
            seconds_left.map(|left| format!(" ({} left)", text::duration(left))).unwrap_or_default();
        rows.extend(deadline.iter().map(|deadline| ("deadline", format!("{deadline}{left}"))));
        rows.extend(urls.iter().map(|url| {
            let target = self.services.iter().filter(|_| urls.len() > 1).find_map(|service| {
                let found = service.ports.iter().find(|port| port.url == *url)?;
                Some(format!(" to {}:{}", service.name, found.port))
            });
            ("url", url.clone() + &target.unwrap_or_default())
        }));
        rows.extend(images.iter().map(|image| ("image", image.clone())));
        rows.extend(self.services.iter().map(|service| match service.exit_code {
            Some(code) => ("service", format!("{}: exited with code {code}", service.name)),
            None => (
                "service",
                format!(
                    "{}: {}",
                    service.name,
                    if service.running { "running" } else { "not started" }
                ),
            ),
        }));
        rows.extend(self.egress.iter().map(|host| ("egress", host.to_string())));
        rows.extend(self.egress.is_empty().then(|| ("egress", "no hosts".to_owned())));
        rows.extend(
            self.forwards
                .iter()
                .map(|forward| ("forward", format!("{} to {}", forward.name, forward.to))),
        );
        rows.extend(self.volumes.iter().map(|volume| ("volume", volume.clone())));
        rows.extend(
            self.disk_bytes.map(|bytes| ("disk", text::BinaryBytes(bytes).to_string())),
        );
        text::table(rows.into_iter().map(|(key, value)| [key.to_owned(), value]))
    }
}
