//! Collects the evidence, as much of it at once as can be.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use backend::{InspectedApp, InspectedPod, Inspection};
use config::Variables;
use config::logins::SecretValues;
use egress_policy::HTTPS_PORT;
use futures_util::future::join_all;
use model::plan::{Launch, PlannedService, Wiring};
use model::record::Record;
use model::spec::{Spec, VariableName};
use probe::ProbeRequest;
use probe::dns::Lookup;
use probe::tunnel::{Outcome, Rehearsal};
use session::Session;
use wire::Secret;
use wire::audit::{Reason, Subject};
use wire::egress::Probe;
use workspace::Exposure;

use super::announcer::Announcer;
use super::canaries::{Canaries, unused_name};
use super::evidence::{AppEvidence, Evidence, InPod, Seen, Surroundings, Unseen};
use super::interfaces;
use super::probes::ask_inside;
use super::trials::{self, Trial};
use crate::instance::Instance;

/// Each takes a thread, which counts against the app's limit on processes.
const HANDSHAKES_AT_ONCE: usize = 8;

pub(super) async fn evidence<'a>(
    instance: &Instance,
    record: &'a Record,
    canaries: &Canaries<'_>,
    online: bool,
) -> Result<Evidence<'a>> {
    let launch = record.launch()?;
    let announcer = &Announcer::new(instance, launch);
    let of_containers = async {
        let Inspection { apps, ours, networks, pod, published_ports } =
            instance.backend.inspect(launch).await?;
        let Launch { plan, placement } = launch;
        let parts = usize::from(plan.has_egress()) + usize::from(plan.forwards_to_host());
        let is_pod = placement.wiring == Wiring::Pod;
        let bridges = if launch.has_bridges() { placement.internal.len() } else { 0 };
        let planned = (plan.services.len(), parts, bridges, is_pod);
        ensure!(
            (apps.len(), ours.len(), networks.len(), pod.is_some()) == planned,
            "the back end left a part of the instance out"
        );
        let apps = plan.services.iter().zip(apps).map(|(service, inspected)| {
            app(instance, record, launch, service, inspected, canaries, announcer)
        });
        let mut apps = join_all(apps).await;
        let Some(InspectedPod { node, faults }) = pod else {
            return Ok((apps, ours, networks, None, published_ports));
        };
        let around = Surroundings::survey(node, canaries.door()).await;
        for (app, session) in &mut apps {
            app.in_pod = Some(InPod::look(&around, session).await);
        }
        Ok((apps, ours, networks, Some((faults, around)), published_ports))
    };
    let of_egress = async {
        if !launch.plan.has_egress() {
            return Err(Unseen::NoNetwork);
        }
        Ok(instance
            .describe()
            .await
            .filter(|it| it.provisioned)
            .context("egress is not serving")?)
    };
    let (of_containers, egress, host) = tokio::join!(of_containers, of_egress, canaries.begin());
    let (apps, ours, networks, pod, published_ports) = of_containers?;
    let (apps, sessions): (Vec<_>, Vec<_>) = apps.into_iter().unzip();
    let served = apps.iter().zip(sessions).filter(|(app, _)| !app.planned.offline);
    let sessions: Vec<_> = served.map(|(_, session)| session).collect();
    let (at_host, at_uplink) = canaries.conclude().await;

    let handshakes = match &egress {
        _ if !online => None,
        Ok(egress) => Some(handshakes(&sessions, &egress.hosts).await),
        Err(unseen) => Some(Err(unseen.clone())),
    };
    let trials = match sessions.iter().find(|session| session.is_ok()).or(sessions.first()) {
        Some(session) => Some(try_rules(session, &record.spec, announcer).await),
        None => None,
    };

    Ok(Evidence {
        spec: &record.spec,
        launch,
        placeholders: &record.placeholders,
        deadline: instance.deadline().context("no label gives the deadline")?,
        keys: keys(&record.spec)?,
        apps,
        ours,
        egress,
        networks,
        pod,
        published_ports,
        host,
        at_host,
        at_uplink,
        trials,
        handshakes,
    })
}

async fn app<'a>(
    instance: &Instance,
    record: &Record,
    launch: &Launch,
    planned: &'a PlannedService,
    inspected: InspectedApp,
    canaries: &Canaries<'_>,
    announcer: &Announcer<'_>,
) -> (AppEvidence<'a>, Seen<Session>) {
    let spec = &record.spec;
    let session = if inspected.is_running {
        instance.session(Some(&planned.name)).await.map_err(Unseen::from)
    } else if inspected.has_finished {
        Err(Unseen::Finished)
    } else {
        Err(anyhow!("the service is not running").into())
    };
    // One after another, since the probes count against the app's limit on processes.
    let paths = planned.tmpfs.iter().map(ToString::to_string).collect();
    let inside = ask_inside(&session, ProbeRequest::Inspect { paths }).await;
    let status: Seen<_> = async { Ok(session.clone()?.status().await?) }.await;
    let pids_limit = status.as_ref().ok().and_then(|status| status.pids_limit);
    let interfaces = if launch.has_bridges() || canaries.is_pod() {
        None
    } else {
        Some(interfaces::that_are_up(&session, inspected.runtime.is_gvisor).await)
    };
    let (lookup, bypass) = if launch.plan.has_egress() {
        go_round_the_proxy(&session, spec, planned, announcer).await
    } else {
        (Err(Unseen::NoNetwork), None)
    };
    let attempts = canaries.attempt(planned, &session, announcer).await;
    let workspace = match &spec.workspace {
        Some(folder) => Some(exposure(&session, record, folder).await),
        None => None,
    };
    let evidence = AppEvidence {
        planned,
        inspected,
        inside,
        deadline: status.map(|status| status.deadline),
        pids_limit,
        in_pod: None,
        interfaces,
        lookup,
        bypass,
        attempts,
        workspace,
    };
    (evidence, session)
}

/// Looks an unlisted name up, and if `egress` is transparent, shakes hands with it without CONNECT.
async fn go_round_the_proxy(
    session: &Seen<Session>,
    spec: &Spec,
    planned: &PlannedService,
    announcer: &Announcer<'_>,
) -> (Seen<Lookup>, Option<Seen<Outcome>>) {
    let name = unused_name();
    announcer.expect(vec![Probe::Denial(vec![Subject::new(&name, 0, Reason::DirectDns)])]).await;
    let lookup = ask_inside(session, ProbeRequest::Resolve { name: name.clone() }).await;
    if !spec.transparent {
        return (lookup, None);
    }
    let refusal = Subject::new(&name, HTTPS_PORT, Reason::NotListed);
    announcer.expect_refused(planned, vec![refusal]).await;
    (lookup, Some(ask_inside(session, ProbeRequest::Bypass { name, port: HTTPS_PORT }).await))
}

async fn exposure(session: &Seen<Session>, record: &Record, folder: &Path) -> Seen<Exposure> {
    let keys = SecretValues::of_stored(&record.spec, &record.placeholders);
    Ok(workspace::inspect(&session.clone()?, &record.spec, folder, keys).await?)
}

/// `egress` judges each request with no origin behind it, so none can arrive anywhere.
async fn try_rules(
    session: &Seen<Session>,
    spec: &Spec,
    announcer: &Announcer<'_>,
) -> Seen<Vec<(Trial, Outcome)>> {
    let mut all = Vec::new();
    for (host, rules) in &spec.rules {
        let trials = trials::of(host, rules);
        let rehearsals = Vec::from_iter(trials.iter().map(|trial| Rehearsal {
            name: unused_name(),
            host: host.to_string(),
            request: trial.request.clone(),
        }));
        let probe =
            |it: &Rehearsal| Probe::Rehearsal { name: it.name.clone(), host: it.host.clone() };
        announcer.expect(rehearsals.iter().map(probe).collect()).await;
        let outcomes: Vec<_> = ask_inside(session, ProbeRequest::Rehearse(rehearsals)).await?;
        if outcomes.len() != trials.len() {
            return Err(anyhow!("the probe left a request out").into());
        }
        all.extend(trials.into_iter().zip(outcomes));
    }
    Ok(all)
}

/// Every service has the same proxy, so one that runs stands for all.
async fn handshakes(sessions: &[Seen<Session>], hosts: &[String]) -> Seen<Vec<(String, Outcome)>> {
    let mut all = Vec::new();
    for hosts in hosts.chunks(HANDSHAKES_AT_ONCE) {
        let session = sessions.iter().find(|session| session.is_ok());
        let session = session.context("no service that has a way out answers")?;
        let targets = hosts.iter().map(|host| format!("{host}:{HTTPS_PORT}")).collect();
        let outcomes: Vec<_> =
            ask_inside(session, ProbeRequest::Tunnel { targets, handshake: true }).await?;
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
    let file = spec.env_file.as_deref().filter(|_| !names.is_empty());
    let variables = Variables::of_instance(file, spec.agent.is_some())?;
    let value =
        |name: &VariableName| variables.key(spec, name).filter(|value| !value.expose().is_empty());
    Ok(names.into_iter().map(|name| (name, value(name))).collect())
}
