//! Starts a one-off's containers, each of which ends with its stream to us.

use anyhow::{Context, Result};
use backend::{ControlChannel, Unreleased};
use model::plan::{EGRESS, HOST_FORWARD, Launch, Wiring};
use session::Session;
use wire::egress::ControlRequest;

use super::{gate, gvisor};
use crate::containers::ComposeProject;
use crate::engine::{Engine, Lifetime};
use crate::placement::DockerPlacement;

pub(super) async fn start(
    engine: &Engine,
    Launch { plan, placement }: &Launch,
    placed: &DockerPlacement,
    project: ComposeProject,
) -> Result<Unreleased> {
    let (service, mut ours) = (&plan.services[0], project.services);
    let app = ours.remove(service.name.as_str()).context("the plan has no app")?.for_one_session();
    ours.values_mut().for_each(|it| it.command.insert(1, "--lifeline=-".to_owned()));
    // First, since that fills the control volume, from which the app may bind files.
    let egress = match ours.get(EGRESS) {
        Some(egress) => Some(engine.create(egress, Lifetime::WhileAttached).await?),
        None => None,
    };
    let session = async {
        let stdio = engine.run_attached(&app, true).await?;
        if placed.is_under_gvisor() {
            let relayed = gvisor::relayed_session(engine, plan, &service.name, stdio).await;
            return relayed.map(|(session, lifeline)| (session, Some(lifeline)));
        }
        Ok((Session::open(stdio.reader, stdio.writer).await?, None))
    };
    let egress = async {
        let Some(egress) = &egress else { return Ok((None, None)) };
        let mut control = ControlChannel::new(engine.start_replying_on_stderr(egress).await?);
        // Once it answers, it is also waiting for sockets.
        control.ask(&ControlRequest::Describe).await?;
        let sidecar = match ours.get(HOST_FORWARD) {
            Some(sidecar) => Some(engine.run_attached(sidecar, false).await?),
            None => None,
        };
        anyhow::Ok((Some(control), sidecar))
    };
    // Its volumes are new, so no app has left a link in them.
    let checked = [service];
    let (session, egress) = tokio::join!(gate::while_open(engine, plan, &checked, session), egress);
    let ((session, lifeline), (control, sidecar)) = (session?, egress?);
    if placement.wiring == Wiring::Loopback {
        session.lend_sockets().await.context("cannot join the app to egress")?;
    }
    let attached = lifeline.into_iter().chain(sidecar).collect();
    Ok(Unreleased { control, sessions: [(service.name.clone(), session)].into(), attached })
}
