//! From pods and claims to snapshots.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use backend::{Container, Parts, Role, Snapshot};
use model::plan::EGRESS;
use model::spec::InstanceName;
use serde_json::Value;
use tokio::time::timeout;
use wire::layout::GRACE_SECONDS;

use crate::api::{Kind, is_being_deleted, name_of, text_of};
use crate::marks::{self, PodNotes};
use crate::{Cluster, pod};

/// A helper that has not started by then was left by a killed command, and would wait for ever.
const STUCK_SECONDS: u64 = 300;
const EXPIRING_SECONDS: u64 = 2 * GRACE_SECONDS;

/// What a [`Container::id`] says.
pub(crate) struct Address<'a> {
    pub(crate) pod: &'a str,
    pub(crate) container: &'a str,
    pub(crate) uid: &'a str,
}

impl<'a> Address<'a> {
    pub(crate) fn of(container: &'a Container) -> Self {
        let mut parts = container.id.split('/');
        let [pod, container, uid] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        Self { pod, container, uid }
    }
}

impl Cluster {
    pub(crate) async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let ours = ("labelSelector", marks::INSTANCE);
        let (pods, claims) =
            tokio::try_join!(self.api.list(Kind::Pods, ours), self.api.list(Kind::Claims, ours))?;
        let mut all = BTreeMap::<_, (Vec<_>, Option<_>)>::new();
        for pod in pods {
            marks::owner_of(&pod)
                .into_iter()
                .for_each(|name| all.entry(name).or_default().0.push(pod.clone()));
        }
        for claim in claims.into_iter().filter(|claim| !is_being_deleted(claim)) {
            // A backup tool's copy has our labels under another name.
            if let Some(name) = marks::owner_of(&claim).filter(|it| it.project() == name_of(&claim))
            {
                all.entry(name).or_default().1 = Some(claim);
            }
        }
        // What a newer `manage` made is listed by its name alone.
        let read = |(name, (pods, claim)): (InstanceName, (Vec<_>, Option<_>))| {
            self.snapshot_of(&name, &pods, claim.as_ref())
                .unwrap_or_else(|_| Snapshot::empty(&name))
        };
        Ok(all.into_iter().map(read).collect())
    }

    pub(crate) async fn snapshot(&self, name: &InstanceName, parts: Parts) -> Result<Snapshot> {
        if parts == Parts::Containers {
            let mut snapshot =
                self.snapshot_of(name, self.main_pod(name).await?.as_slice(), None)?;
            snapshot.volumes.clear();
            return Ok(snapshot);
        }
        let (mut pods, claim) = tokio::try_join!(self.pods_of(name), self.claim(name))?;
        let snapshot = self.snapshot_of(name, &pods, claim.as_ref())?;
        // Its containers are ending, and the node reports that a moment late.
        let late = snapshot.deadline().and_then(|deadline| self.api.time().checked_sub(deadline));
        let Some(left) = late.and_then(|late| EXPIRING_SECONDS.checked_sub(late)) else {
            return Ok(snapshot);
        };
        let Some(main) = pods.iter_mut().find(|pod| name_of(pod) == name.project()) else {
            return Ok(snapshot);
        };
        let ending = self.api.await_state(Kind::Pods, main.clone(), pod::is_quiet);
        if let Ok(Ok(Some(ended))) = timeout(Duration::from_secs(left), ending).await {
            *main = ended;
        }
        self.snapshot_of(name, &pods, claim.as_ref())
    }

    pub(crate) async fn main_pod(&self, name: &InstanceName) -> Result<Option<Value>> {
        let pod = self.api.get(Kind::Pods, &marks::object_name(name)?).await?;
        pod.as_ref().map(|pod| marks::require_ours(pod, name)).transpose()?;
        Ok(pod)
    }

    /// Its helpers too.
    pub(crate) async fn pods_of(&self, name: &InstanceName) -> Result<Vec<Value>> {
        marks::object_name(name)?;
        self.api.list(Kind::Pods, ("labelSelector", &format!("{}={name}", marks::INSTANCE))).await
    }

    fn snapshot_of(
        &self,
        name: &InstanceName,
        pods: &[Value],
        claim: Option<&Value>,
    ) -> Result<Snapshot> {
        let mut snapshot = Snapshot::empty(name);
        for object in pods.iter().chain(claim) {
            marks::require_ours(object, name)?;
        }
        for pod in pods.iter().filter(|pod| !self.access.has(pod)) {
            if name_of(pod) != name.project() {
                snapshot.containers.push(helper(pod, self.api.time()));
                continue;
            }
            let notes = PodNotes::of(pod)?;
            // A pod cannot remove itself, as a one-off's container does. `gc` finds it among the networks.
            if !(notes.one_off && pod::has_ended(pod)) {
                snapshot.containers.extend(members(pod, &notes));
                snapshot.volumes.extend(marks::volumes_of(pod)?);
            }
        }
        snapshot.volumes.extend(claim.map(marks::volumes_of).transpose()?.into_iter().flatten());
        Ok(snapshot)
    }
}

/// The door is none: it ends after the apps, and only then.
pub(crate) fn members(pod: &Value, notes: &PodNotes) -> Vec<Container> {
    let member = |role, service: &str, container: &str| {
        let state = pod::state_of(pod, container);
        Container {
            id: id(pod, container),
            role: Some(role),
            service: service.to_owned(),
            // One that somebody has deleted is as good as ended.
            running: pod::is_running(pod, container) && !is_being_deleted(pod),
            exit_code: state["terminated"]["exitCode"].as_i64(),
            deadline: Some(notes.deadline),
            one_off: notes.one_off,
            ..Container::default()
        }
    };
    let apps = notes.services.iter().map(|it| Container {
        image: it.image.clone(),
        ..member(Role::App, &it.name, &it.container)
    });
    let egress = pod::container_names(pod).any(|name| name == EGRESS);
    let egress = egress.then(|| Container {
        host_ports: notes.host_ports.clone(),
        ..member(Role::Egress, EGRESS, EGRESS)
    });
    apps.chain(egress).collect()
}

fn helper(pod: &Value, now: u64) -> Container {
    let made = text_of(&pod["metadata"]["creationTimestamp"]).parse::<jiff::Timestamp>();
    let age = made.map_or(0, |made| now.saturating_sub(made.as_second().unsigned_abs()));
    let is_stuck = pod::is_pending(pod) && age > STUCK_SECONDS;
    let job =
        name_of(pod).rsplit('.').next().and_then(|it| it.split('-').next()).unwrap_or_default();
    Container {
        id: id(pod, ""),
        role: Some(Role::Helper),
        service: job.to_owned(),
        running: !pod::has_ended(pod) && !is_stuck,
        ..Container::default()
    }
}

fn id(pod: &Value, container: &str) -> String {
    format!("{}/{container}/{}", name_of(pod), text_of(&pod["metadata"]["uid"]))
}
