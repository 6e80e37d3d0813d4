//! Locks among the commands on any machine: a Lease each, which its holder renews.

use std::convert::Infallible;
use std::fs;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{Lock, Locks};
use host::lock::HostLock;
use host::random;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::Cluster;
use crate::api::{Api, Kind, background, code_of, name_of, own_time, text_of};
use crate::lease::{Lease, TRUSTED_SECONDS, name, stamp};

const LIFETIME_SECONDS: u64 = 2 * TRUSTED_SECONDS;
const RENEWAL: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_millis(1500);
const LABEL: &str = "paddock.lock";
const ASKED: &str = "paddock.asked";
const YIELDS: &str = "paddock.yields";

/// Commands with the same value see each other's [`HostLock`]s. So when one is killed, the next need
/// not wait for its leases to expire.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let known = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .ok()
        .zip(fs::read_link("/proc/self/ns/net").ok());
    known.map_or_else(random::suffix, |known| {
        format!("{:.16x}", Sha256::digest(format!("{known:?}")))
    })
});

struct LeaseLock {
    lease: Arc<Lease>,
    _renewing: AbortOnDropHandle<()>,
    _sign_of_life: HostLock,
}

#[async_trait]
impl Locks for Cluster {
    async fn try_lock(&self, subject: &str) -> Result<Option<Box<dyn Lock>>> {
        let holder = format!("paddock-{}-{}{}", *MACHINE, random::suffix(), random::suffix());
        let sign_of_life = HostLock::try_take(&holder)?.context("cannot lock")?;
        let taken = own_time();
        let Some(object) = take(&self.api, subject, &holder).await.context("cannot lock")? else {
            return Ok(None);
        };
        let lease = self.leases.add(self.api.clone(), object, taken);
        let kept = lease.clone();
        let renewing = background::spawn(async move {
            loop {
                tokio::time::sleep(RENEWAL).await;
                let _asked_again_when_it_matters = kept.renew().await;
            }
        });
        Ok(Some(Box::new(LeaseLock { lease, _renewing: renewing, _sign_of_life: sign_of_life })))
    }

    async fn ask_to_give_way(&self, subject: &str) -> Result<bool> {
        let Some(lease) = self.api.get(Kind::Leases, &name(subject)).await? else {
            return Ok(false);
        };
        if is_abandoned(&self.api, &lease).await? {
            return Ok(false);
        }
        let Some(asked) = annotate(&self.api, &lease, ASKED).await? else { return Ok(true) };
        let answer = self.api.await_state(Kind::Leases, asked, |lease| has(lease, YIELDS));
        timeout(ANSWER_TIME, answer).await.map_or(Ok(false), |answer| answer.map(|_| true))
    }

    fn retry_pause(&self) -> Duration {
        Duration::from_millis(250)
    }
}

#[async_trait]
impl Lock for LeaseLock {
    /// No program of ours changes the cluster.
    fn share_with_children(&self) -> Result<()> {
        Ok(())
    }

    async fn give_way_when_asked(&self, work: &CancellationToken) -> Result<Infallible> {
        let Lease { api, object, .. } = &*self.lease;
        let asked = api.await_state(Kind::Leases, object.clone(), |lease| has(lease, ASKED)).await;
        // If the watch fails, so will the work, which can then clean up.
        if let Ok(Some(_)) = asked {
            work.cancel();
            let _asker_stops_waiting = annotate(api, object, YIELDS).await;
        }
        std::future::pending().await
    }
}

impl Drop for LeaseLock {
    fn drop(&mut self) {
        let lease = self.lease.clone();
        background::finish(
            async move { lease.api.delete(Kind::Leases, &lease.object, None).await },
        );
    }
}

/// Those that killed commands left, for names that nobody uses again.
pub(crate) async fn remove_abandoned(api: &Arc<Api>) -> Result<()> {
    for lease in api.list(Kind::Leases, ("labelSelector", LABEL)).await? {
        remove_if_abandoned(api, &lease).await?;
    }
    Ok(())
}

async fn take(api: &Arc<Api>, subject: &str, holder: &str) -> Result<Option<Value>> {
    loop {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": name(subject), "labels": {LABEL: ""}, "annotations": {LABEL: subject}},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": LIFETIME_SECONDS, "renewTime": stamp(api).await?},
        });
        match api.create(Kind::Leases, lease, false).await {
            Err(error) if code_of(&error) == Some(409) => {}
            created => return created.map(Some),
        }
        match api.get(Kind::Leases, &name(subject)).await? {
            // The answer to our own request was lost.
            Some(lease) if lease["spec"]["holderIdentity"] == holder => return Ok(Some(lease)),
            Some(lease) if !remove_if_abandoned(api, &lease).await? => return Ok(None),
            _ => {}
        }
    }
}

async fn remove_if_abandoned(api: &Arc<Api>, lease: &Value) -> Result<bool> {
    let is_abandoned = is_abandoned(api, lease).await?;
    if is_abandoned {
        // Unless it is renewed at this very moment.
        let unchanged = json!({"resourceVersion": lease["metadata"]["resourceVersion"]});
        api.delete_if(Kind::Leases, name_of(lease), unchanged, None).await?;
    }
    Ok(is_abandoned)
}

async fn is_abandoned(api: &Arc<Api>, lease: &Value) -> Result<bool> {
    let holder = text_of(&lease["spec"]["holderIdentity"]);
    if holder.starts_with(&format!("paddock-{}-", *MACHINE))
        && HostLock::try_take(holder)?.is_some()
    {
        return Ok(true);
    }
    let renewed: jiff::Timestamp = text_of(&lease["spec"]["renewTime"]).parse()?;
    Ok(api.now().await?.saturating_sub(renewed.as_second().unsigned_abs()) > LIFETIME_SECONDS)
}

async fn annotate(api: &Arc<Api>, lease: &Value, key: &str) -> Result<Option<Value>> {
    api.patch(Kind::Leases, lease, json!({"metadata": {"annotations": {key: "true"}}})).await
}

fn has(lease: &Value, annotation: &str) -> bool {
    !lease["metadata"]["annotations"][annotation].is_null()
}
