//! Locks among the commands on any machine: a Lease each, which its holder renews.
//!
//! One that was not renewed in time is taken over. So a holder that was asleep or cut off must find
//! out before it changes anything, which [`HeldLeases::require`] does.

use std::convert::Infallible;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use backend::{Lock, Locks};
use host::lock::HostLock;
use host::random;
use model::spec::InstanceName;
use report::Hint;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Api, Kind, background, code_of, is_same, name_of, own_time, text_of};
use crate::{Cluster, marks};

const LIFETIME_SECONDS: u64 = 20;
const RENEWAL: Duration = Duration::from_secs(5);
/// After a renewal, the holder relies on it for so long.
const TRUSTED_SECONDS: u64 = 10;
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

/// Those of one [`Cluster`].
#[derive(Default)]
pub(crate) struct HeldLeases(Mutex<Vec<Weak<Lease>>>);

struct Lease {
    api: Arc<Api>,
    object: Value,
    /// Unix seconds by our own clock, which goes on while the machine sleeps.
    renewed: AtomicU64,
}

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
        let renewed = AtomicU64::new(own_time());
        let Some(object) = take(&self.api, subject, &holder).await.context("cannot lock")? else {
            return Ok(None);
        };
        let lease = Arc::new(Lease { api: self.api.clone(), object, renewed });
        let mut held = self.leases.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.retain(|lease| lease.strong_count() > 0);
        held.push(Arc::downgrade(&lease));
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

impl HeldLeases {
    /// Fails if this command had the instance's lock and has lost it.
    pub(crate) async fn require(&self, instance: &InstanceName) -> Result<()> {
        let (held, name) = (
            self.0.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            name(&instance.project()),
        );
        for lease in held.iter().filter_map(Weak::upgrade).filter(|it| name_of(&it.object) == name)
        {
            let is_fresh =
                own_time().abs_diff(lease.renewed.load(Ordering::Relaxed)) < TRUSTED_SECONDS;
            if !is_fresh && !lease.renew().await? {
                return Err(anyhow!(
                    "another command has taken over {instance}, since this one was out of touch"
                )
                .hint("try again"));
            }
        }
        Ok(())
    }
}

impl Lease {
    /// Returns whether it is still ours.
    async fn renew(&self) -> Result<bool> {
        let (began, changes) =
            (own_time(), json!({"spec": {"renewTime": stamp(&self.api).await?}}));
        let renewed = self.api.patch(Kind::Leases, &self.object, changes).await?;
        let is_ours = renewed.is_some_and(|it| is_same(&it, &self.object));
        self.renewed.store(if is_ours { began } else { 0 }, Ordering::Relaxed);
        Ok(is_ours)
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

/// The server takes only microseconds.
async fn stamp(api: &Arc<Api>) -> Result<String> {
    Ok(format!("{:.6}", jiff::Timestamp::from_second(api.now().await?.try_into()?)?))
}

fn name(subject: &str) -> String {
    marks::key("paddock-", subject)
}
