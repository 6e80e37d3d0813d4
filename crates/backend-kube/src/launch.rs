//! Places a plan, and brings its pod up.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use backend::{
    Channels, Container, Parts, PlacementRequest, PortRefused, Predecessor, Reservation,
    StartCheck, Unreleased, VolumeInfo,
};
use futures_util::future::try_join_all;
use host::random;
use model::plan::{Launch, PAGE_PORTS, Placement, Plan, Wiring};
use report::events;
use serde_json::{Value, json};

use crate::disposable::Disposable;
use crate::marks::PodNotes;
use crate::pod::{self, PodPlacement, Timing};
use crate::{Cluster, claim, limits, listing};

/// As on Docker, so that a bookmark holds on either.
const FIRST_HOST_PORT: u16 = 15_173;

impl Cluster {
    pub(crate) async fn place_plan(
        &self,
        plan: &Plan,
        request: PlacementRequest<'_>,
    ) -> Result<Reservation> {
        let placement = match request.predecessor {
            Predecessor::Running(launch) => {
                let backend = json!(PodPlacement { has_run: true, ..PodPlacement::of(launch)? });
                Placement { backend, ..launch.placement.clone() }
            }
            _ => self.place_anew(plan, request).await?,
        };
        Ok(Reservation { placement, locks: Vec::new(), head_start: None })
    }

    pub(crate) async fn ensure_pod(
        &self,
        launch: &Launch,
        may_start: StartCheck<'_>,
    ) -> Result<Unreleased> {
        let (name, has_run) = (&launch.plan.name, PodPlacement::of(launch)?.has_run);
        let mut until = launch.placement.deadline;
        if let Some(old) = if launch.plan.one_off { None } else { self.main_pod(name).await? } {
            let notes = PodNotes::of(&old)?;
            let is_whole = !listing::members(&old, &notes).iter().any(Container::is_down)
                && pod::is_running(&old, pod::DOOR);
            if notes.deadline == until && is_whole {
                pod::described(launch, Timing::of(&old)?)?.judge(&old)?;
                return self.open_channels(launch, &old, None).await;
            }
            launch.plan.services.iter().try_for_each(may_start)?;
            if notes.deadline == until {
                until = self.snapshot(name, Parts::All).await?.deadline().unwrap_or(until);
                events::note(
                    "A pod cannot start one container again, so all of its services are restarted",
                );
            }
            self.leases.require(name).await?;
            self.retire(old).await?;
        }
        launch.plan.services.iter().try_for_each(may_start)?;
        self.leases.require(name).await?;
        let mut draft = pod::described(launch, Timing { until, fills: !has_run })?;
        // The helper counts against the quota. Its node has the claim attached, and moving that is slow.
        self.access.dismiss(name).inspect(|node| draft.prefer(node));
        if launch.plan.one_off {
            let pod = self.start_disposable(draft).await?;
            return self.open_channels(launch, &pod.pod.clone(), Some(pod)).await;
        }
        self.open_channels(launch, &self.start_pod(draft).await?, None).await
    }

    async fn place_anew(&self, plan: &Plan, request: PlacementRequest<'_>) -> Result<Placement> {
        limits::refuse_plan(plan)?;
        let host_ports = host_ports(plan, request)?;
        let parts = self.registry.parts().await?;
        if !plan.one_off {
            let volumes =
                Vec::from_iter(plan.volumes.iter().map(|it| VolumeInfo::planned(plan, it)));
            self.leases.require(&plan.name).await?;
            let built = self.registry.builds_of(&plan.name);
            self.add_volumes(&plan.name, &volumes, claim::room_for(plan), built).await?;
        }
        let mut placed = PodPlacement {
            parts,
            secrets: BTreeMap::new(),
            stocked: BTreeMap::new(),
            has_run: false,
        };
        for service in &plan.services {
            let secret = |()| [(); 4].map(|()| random::suffix()).concat();
            placed.secrets.insert(service.name.clone(), [(); 2].map(secret));
            let stocked = self.registry.stocked(&service.image).await?;
            let volumes = service.volumes.iter().filter(|it| stocked.contains(&it.path));
            placed
                .stocked
                .insert(service.name.clone(), volumes.map(|it| it.volume.clone()).collect());
        }
        let placement = Placement::on_loopback(plan, Wiring::Pod, request.deadline);
        Ok(Placement { host_ports, backend: json!(placed), ..placement })
    }

    /// A one-off's pod is `owned`, and goes with its session.
    async fn open_channels(
        &self,
        Launch { plan, .. }: &Launch,
        pod: &Value,
        mut owned: Option<Disposable>,
    ) -> Result<Unreleased> {
        let mut opening = Vec::new();
        for noted in PodNotes::of(pod)?.services {
            let (state, owned) = (pod::state_of(pod, &noted.container), owned.take());
            if state["terminated"]["exitCode"] == 0 && !plan.one_off {
                continue;
            }
            opening.push(async move {
                // Kept until its log has been read.
                let owned = owned.map(std::sync::Arc::new);
                let session = match pod::is_running(pod, &noted.container) {
                    true => self.relay(&plan.name.project(), &noted.name, owned.clone()).await,
                    false => Err(anyhow::anyhow!("{} has ended", noted.name)),
                };
                match session {
                    Ok(session) => Ok((noted.name.parse()?, session)),
                    Err(error) => {
                        Err(self.last_words(pod, &noted.container).await.unwrap_or(error))
                    }
                }
            });
        }
        let control = async {
            if plan.has_egress() { self.open_control(&plan.name).await.map(Some) } else { Ok(None) }
        };
        let (control, sessions) = tokio::try_join!(control, try_join_all(opening))?;
        Ok(Unreleased { control, sessions: sessions.into_iter().collect(), attached: Vec::new() })
    }
}

/// No port is bound until `manage forward` runs, perhaps on another machine.
fn host_ports(plan: &Plan, request: PlacementRequest) -> Result<Vec<u16>> {
    let mut chosen = Vec::new();
    for (index, port) in plan.ports.iter().enumerate() {
        let is_free = |port: &u16| !chosen.contains(port) && !request.refused_ports.contains(port);
        chosen.push(match request.host_port.filter(|_| index == 0) {
            Some(wanted) if !is_free(&wanted) => bail!(PortRefused(wanted)),
            Some(wanted) => wanted,
            None => port
                .preferred
                .into_iter()
                .chain(FIRST_HOST_PORT..u16::MAX)
                .find(|port| is_free(port) && !PAGE_PORTS.contains(port))
                .unwrap_or_default(),
        });
    }
    Ok(chosen)
}
