//! The instance's one claim. Each volume is a folder in it, and an annotation on it.

use std::time::Duration;

use anyhow::{Context, Result};
use backend::VolumeInfo;
use model::plan::Plan;
use model::spec::InstanceName;
use report::events;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use crate::api::{Kind, code_of, is_being_deleted, text_of};
use crate::pod::quantity;
use crate::{Cluster, marks};

/// Beside the data: the state volume, and the floor below which the supervisor ends an app that writes.
const SPARE_BYTES: u64 = 3 << 30;
const LEAVING: Duration = Duration::from_secs(60);

/// What the data of a plan may take.
pub(crate) fn room_for(plan: &Plan) -> u64 {
    plan.limits.disk.bytes().saturating_mul(plan.services.len() as u64)
}

/// No class is named, so it gets the cluster's default one.
pub(crate) fn described(instance: &InstanceName, room: u64) -> Result<Value> {
    Ok(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": marks::object_name(instance)?, "labels": marks::labels(instance)},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": requests(room)},
    }))
}

impl Cluster {
    /// One that is on its way out holds nothing any more.
    pub(crate) async fn claim(&self, instance: &InstanceName) -> Result<Option<Value>> {
        let claim = self.api.get(Kind::Claims, &marks::object_name(instance)?).await?;
        let claim = claim.filter(|claim| !is_being_deleted(claim));
        claim.as_ref().map(|claim| marks::require_ours(claim, instance)).transpose()?;
        Ok(claim)
    }

    /// Makes the claim if need be. Volumes that it has stay as they are, and `more` annotations are replaced.
    pub(crate) async fn add_volumes(
        &self,
        instance: &InstanceName,
        volumes: &[VolumeInfo],
        room: u64,
        more: Map<String, Value>,
    ) -> Result<()> {
        let mut annotations = marks::volume_annotations(volumes, self.api.now().await?);
        let claim = loop {
            match self.api.get(Kind::Claims, &marks::object_name(instance)?).await? {
                Some(leaving) if is_being_deleted(&leaving) => self.await_its_end(leaving).await?,
                Some(claim) => break claim,
                None => {
                    let mut claim = described(instance, room)?;
                    claim["metadata"]["annotations"] =
                        annotations.clone().into_iter().chain(more.clone()).collect();
                    match self.api.create(Kind::Claims, claim, false).await {
                        Err(error) if code_of(&error) == Some(409) => {}
                        created => return created.map(drop).context("cannot claim storage"),
                    }
                }
            }
        };
        marks::require_ours(&claim, instance)?;
        annotations.retain(|key, _| claim["metadata"]["annotations"][key].is_null());
        annotations.extend(
            more.into_iter().filter(|(key, value)| claim["metadata"]["annotations"][key] != *value),
        );
        self.annotate(Kind::Claims, &claim, annotations).await?;
        self.grow(&claim, room).await;
        Ok(())
    }

    /// A null value removes one.
    pub(crate) async fn annotate(
        &self,
        kind: Kind,
        object: &Value,
        annotations: Map<String, Value>,
    ) -> Result<()> {
        if !annotations.is_empty() {
            self.api.patch(kind, object, json!({"metadata": {"annotations": annotations}})).await?;
        }
        Ok(())
    }

    /// The cluster keeps it while any pod names it.
    pub(crate) async fn delete_claim(&self, claim: Value) -> Result<()> {
        self.api.delete(Kind::Claims, &claim, None).await?;
        self.await_its_end(claim).await
    }

    async fn await_its_end(&self, claim: Value) -> Result<()> {
        let gone = timeout(LEAVING, self.api.await_state(Kind::Claims, claim, |_| false)).await;
        gone.context("its claim is deleted, but some pod still holds that")?.map(drop)
    }

    async fn grow(&self, claim: &Value, room: u64) {
        let (has, wanted) = (&claim["spec"]["resources"]["requests"]["storage"], requests(room));
        if room == 0 || quantity(has) >= quantity(&wanted["requests"]["storage"]) {
            return;
        }
        if let Err(error) =
            self.api.patch(Kind::Claims, claim, json!({"spec": {"resources": wanted}})).await
        {
            events::warn(format!(
                "its claim stays at {}, so an app is ended when that is nearly full; a `fork` gets a new one ({error:#})",
                text_of(has)
            ));
        }
    }
}

/// A file system keeps up to a tenth for itself.
fn requests(room: u64) -> Value {
    let room = room.saturating_add(room / 10);
    json!({"requests": {"storage": format!("{}Gi", room.saturating_add(SPARE_BYTES).div_ceil(1 << 30))}})
}
