//! Finding and ending instances. Ending needs only the API server, and takes effect when the node hears of it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use backend::{
    HeadStart, Instances, Parts, PlacementRequest, Reservation, Snapshot, StartCheck, Unreleased,
    Volumes,
};
use futures_util::future::try_join_all;
use model::plan::{Launch, Plan};
use model::spec::InstanceName;
use report::Hint;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::Cluster;
use crate::api::{Kind, name_of};
use crate::listing::Address;
use crate::marks::{self, PodNotes};
use crate::pod::{self, Timing};

/// The grace of the apps, and the time for their node to report.
const ENDING: Duration = Duration::from_secs(25);

#[async_trait]
impl Instances for Cluster {
    async fn list(&self) -> Result<Vec<Snapshot>> {
        self.snapshots().await
    }

    async fn observe(&self, name: &InstanceName, parts: Parts) -> Result<Snapshot> {
        self.snapshot(name, parts).await
    }

    /// A pod is its own network.
    async fn networks(&self) -> Result<BTreeSet<(InstanceName, String)>> {
        let pods = self
            .api
            .list(Kind::Pods, ("labelSelector", &format!("{}={}", marks::ROLE, marks::MAIN)))
            .await?;
        Ok(pods
            .iter()
            .filter_map(|pod| Some((marks::owner_of(pod)?, name_of(pod).to_owned())))
            .collect())
    }

    async fn place(&self, plan: &Plan, request: PlacementRequest<'_>) -> Result<Reservation> {
        self.place_plan(plan, request).await
    }

    async fn ensure(
        &self,
        launch: &Launch,
        _: HeadStart,
        may_start: StartCheck<'_>,
    ) -> Result<Unreleased> {
        self.ensure_pod(launch, may_start).await
    }

    async fn halt(&self, instance: &Snapshot) -> Result<()> {
        let Some(member) = instance.members().next() else { return Ok(()) };
        let pod = self.main_pod(&instance.name).await?;
        match pod.filter(|pod| pod["metadata"]["uid"] == Address::of(member).uid) {
            Some(pod) => self.end(pod).await,
            None => Ok(()),
        }
    }

    async fn tidy(&self, instance: &Snapshot) -> Result<()> {
        self.leases.require(&instance.name).await?;
        let pods =
            self.pods_of(&instance.name).await?.into_iter().filter(|pod| !self.access.has(pod));
        let remove = async |pod: Value| match name_of(&pod) == instance.name.project() {
            true => self.retire(pod).await,
            false => self.api.delete(Kind::Pods, &pod, Some(0)).await,
        };
        try_join_all(pods.map(remove)).await?;
        let transient = instance.volumes.iter().filter(|volume| volume.is_transient());
        self.remove_volumes(&instance.name, &Vec::from_iter(transient.map(|it| it.name.clone())))
            .await
    }

    async fn remove(&self, instance: &Snapshot) -> Result<()> {
        self.leases.require(&instance.name).await?;
        self.access.dismiss(&instance.name);
        for pod in self.pods_of(&instance.name).await? {
            if PodNotes::of(&pod).is_ok_and(|notes| !notes.one_off) {
                // Its data is not wanted, so a node that is down holds nothing up.
                let _it_is_removed_in_any_case = self.end(pod.clone()).await;
            }
            self.api.delete(Kind::Pods, &pod, Some(0)).await?;
        }
        // A snapshot of the containers alone says nothing of the claim.
        if instance.volumes.iter().any(|volume| !volume.one_off)
            && let Some(claim) = self.claim(&instance.name).await?
        {
            self.delete_claim(claim).await?;
        }
        Ok(())
    }

    async fn remove_idle_helpers(&self, instance: &Snapshot) -> Result<()> {
        for Address { pod, uid, .. } in instance.helpers().filter(|it| !it.running).map(Address::of)
        {
            self.api.delete_if(Kind::Pods, pod, json!({"uid": uid}), Some(0)).await?;
        }
        Ok(())
    }

    fn render(&self, launch: &Launch) -> Result<String> {
        let timing = Timing { until: launch.placement.deadline, fills: true };
        Ok(serde_yaml::to_string(&pod::described(launch, timing)?.0)?)
    }
}

impl Cluster {
    /// Ends the instance's pod and deletes it. While it may still run, its name keeps any other from its data.
    pub(crate) async fn retire(&self, pod: Value) -> Result<()> {
        self.end(pod.clone()).await?;
        self.api.delete(Kind::Pods, &pod, Some(0)).await
    }

    /// Returns once no app of it runs. Its logs stay, unless it had released nothing.
    async fn end(&self, pod: Value) -> Result<()> {
        if pod::is_pending(&pod) {
            return self.api.delete(Kind::Pods, &pod, Some(0)).await;
        }
        if pod::has_ended(&pod) {
            return Ok(());
        }
        let node = pod::node_of(&pod).to_owned();
        let overdue = json!({"spec": {"activeDeadlineSeconds": 1}});
        let Some(pod) = self.api.patch(Kind::Pods, &pod, overdue).await? else { return Ok(()) };
        match timeout(ENDING, self.api.await_state(Kind::Pods, pod, pod::is_quiet)).await {
            Ok(ended) => ended.map(drop),
            Err(_) => Err(anyhow!("the node {node} does not answer, so the sandbox may still run there")
                .hint("it ends when the node hears of this, or at its deadline; its data stays, and can be used once the node is back")),
        }
    }
}
