//! Collects the evidence, as much of it at once as can be.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use config::Variables;
use config::logins::Keys;
use egress_policy::HTTPS_PORT;
use futures_util::future::{join_all, try_join_all};
use model::plan::{EGRESS, HOST_FORWARD, Launch, self};
use model::record::Record;
use model::spec::{Spec, VariableName};
use probe::Request;
use probe::tunnel::Outcome;
use session::Session;
use wire::Secret;
use workspace::{Exposure, self};

use crate::instance::Instance;
use super::declared;
use super::evidence::{App, Evidence, Seen, Unseen};
use super::probes::ask_inside;
use super::trial::{Trial, unused_name};

/// Each takes a thread, which counts against the app's limit on processes.
const HANDSHAKES_AT_ONCE: usize = 8;

pub(super) async fn evidence<'a>(
    instance: &Instance,
    record: &'a Record,
    trial: &Trial<'_>,
    online: bool,
) -> Result<Evidence<'a>> {
    let launch = record.launch()?;
    let apps =
        join_all(launch.plan.services.iter().map(|service| app(instance, record, service, trial)));
    let (apps, ours, networks, egress, host) = tokio::join!(
        apps,
        ours(instance, launch),
        networks(instance, launch),
        instance.describe(),
        trial.begin(),
    );
    let (apps, sessions): (Vec<_>, Vec<_>) = apps.into_iter().collect::<Result<_>>()?;
    let served = apps.iter().zip(sessions).filter(|(app, _)| !app.planned.offline);
    let sessions: Vec<_> = served.map(|(_, session)| session).collect();
    let (at_host, at_uplink) = trial.conclude().await;

    let egress = egress.filter(|it| it.provisioned).context("egress is not serving");
    let egress = egress.map_err(Unseen::from);
    let handshakes = match &egress {
        _ if !online => None,
        Ok(egress) => Some(handshakes(&sessions, &egress.hosts).await),
        Err(unseen) => Some(Err(unseen.clone())),
    };
    let plain_volumes = instance.plain_volumes();
    Ok(Evidence {
        spec: &record.spec,
        launch,
        placeholders: &record.placeholders,
        deadline: instance.deadline().context("no label gives the deadline")?,
        keys: keys(&record.spec)?,
        apps,
        ours: ours?,
        egress,
        networks: networks?,
        plain_volumes: plain_volumes.map(|volume| volume.name.clone()).collect(),
        host,
        at_host,
        at_uplink,
        handshakes,
    })
}

async fn app<'a>(
    instance: &Instance,
    record: &Record,
    planned: &'a plan::Service,
    trial: &Trial<'_>,
) -> Result<(App<'a>, Seen<Session>)> {
    let spec = &record.spec;
    let declared = container(instance, planned.name.as_str()).await?;
    let session = if declared.is_running() {
        instance.session(Some(&planned.name)).await.map_err(Unseen::from)
    } else if declared.has_finished() {
        Err(Unseen::Finished)
    } else {
        Err(anyhow!("the service is not running").into())
    };
    // One after another, since the probes count against the app's limit on processes.
    let paths = planned.tmpfs.iter().map(ToString::to_string).collect();
    let inside = ask_inside(&session, Request::Inspect { paths }).await;
    let deadline = async { Ok(session.clone()?.status().await?.deadline) }.await;
    let lookup = ask_inside(&session, Request::Resolve { name: unused_name() }).await;
    let bypass = Request::Bypass { name: unused_name(), port: HTTPS_PORT };
    let bypass = if spec.transparent { Some(ask_inside(&session, bypass).await) } else { None };
    let attempts = trial.attempt(&planned.name, &session).await;
    let workspace = match &spec.workspace {
        Some(folder) => Some(exposure(&session, record, folder).await),
        None => None,
    };
    Ok((App { planned, declared, inside, deadline, lookup, bypass, attempts, workspace }, session))
}

async fn exposure(session: &Seen<Session>, record: &Record, folder: &Path) -> Seen<Exposure> {
    let keys = Keys::of_stored(&record.spec, &record.placeholders);
    Ok(workspace::inspect(&session.clone()?, &record.spec, folder, keys).await?)
}

async fn ours(
    instance: &Instance,
    launch: &Launch,
) -> Result<BTreeMap<&'static str, declared::Container>> {
    let sidecar = (!launch.plan.host_forwards().is_empty()).then_some(HOST_FORWARD);
    let inspect = async |service| anyhow::Ok((service, container(instance, service).await?));
    Ok(try_join_all([EGRESS].into_iter().chain(sidecar).map(inspect)).await?.into_iter().collect())
}

async fn container(instance: &Instance, service: &str) -> Result<declared::Container> {
    let name = instance.name.resource(service);
    let inspected = instance.engine.docker.inspect_container(&name, None).await;
    let inspected = inspected.with_context(|| format!("cannot inspect {name}"))?;
    Ok(declared::Container::parse(serde_json::to_value(inspected)?)?)
}

async fn networks(
    instance: &Instance,
    launch: &Launch,
) -> Result<BTreeMap<String, declared::Network>> {
    let mut networks = BTreeMap::new();
    for plan::Network { name, .. } in launch.placement.internal.values() {
        let inspected = instance.engine.docker.inspect_network(name, None).await;
        let inspected = inspected.with_context(|| format!("cannot inspect {name}"))?;
        networks.insert(name.clone(), serde_json::from_value(serde_json::to_value(inspected)?)?);
    }
    Ok(networks)
}

/// Every service has the same proxy, so one that runs stands for all.
async fn handshakes(sessions: &[Seen<Session>], hosts: &[String]) -> Seen<Vec<(String, Outcome)>> {
    let mut all = Vec::new();
    for hosts in hosts.chunks(HANDSHAKES_AT_ONCE) {
        let session = sessions.iter().find(|session| session.is_ok());
        let session = session.context("no service that has a way out answers")?;
        let targets = hosts.iter().map(|host| format!("{host}:{HTTPS_PORT}")).collect();
        let outcomes: Vec<_> =
            ask_inside(session, Request::Tunnel { targets, handshake: true }).await?;
        if outcomes.len() != hosts.len() {
            return Err(anyhow!("the probe left a host out").into());
        }
        all.extend(hosts.iter().cloned().zip(outcomes));
    }
    Ok(all)
}

/// The values are compared here, and never sent anywhere.
fn keys(spec: &Spec) -> Result<BTreeMap<&VariableName, Option<Secret>>> {
    let names: Vec<_> = spec.outside_keys().collect();
    let variables = match &spec.env_file {
        Some(file) if !names.is_empty() => Variables::with_file(file)?,
        _ => Variables::default(),
    };
    let value = |name: &VariableName| {
        Some(variables.get(name.as_str())?.value).filter(|value| !value.expose().is_empty())
    };
    Ok(names.into_iter().map(|name| (name, value(name))).collect())
}
