//! A Lease that we hold. One that is not renewed in time is taken over, so a holder that was asleep or
//! cut off must find that out before it changes anything.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Result, anyhow};
use model::spec::InstanceName;
use report::Hint;
use serde_json::{Value, json};

use crate::api::{Api, Kind, is_same, name_of, own_time};
use crate::marks;

/// After a renewal, the holder relies on it for so long. It lasts twice that.
pub(crate) const TRUSTED_SECONDS: u64 = 10;

/// Those of one command.
#[derive(Default)]
pub(crate) struct HeldLeases(Mutex<Vec<Weak<Lease>>>);

pub(crate) struct Lease {
    pub(crate) api: Arc<Api>,
    pub(crate) object: Value,
    /// Unix seconds by our own clock, which goes on while the machine sleeps.
    renewed: AtomicU64,
}

impl HeldLeases {
    /// `taken` is our own time from before it was asked for.
    pub(crate) fn add(&self, api: Arc<Api>, object: Value, taken: u64) -> Arc<Lease> {
        let lease = Arc::new(Lease { api, object, renewed: AtomicU64::new(taken) });
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.retain(|lease| lease.strong_count() > 0);
        held.push(Arc::downgrade(&lease));
        lease
    }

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
    pub(crate) async fn renew(&self) -> Result<bool> {
        let (began, changes) =
            (own_time(), json!({"spec": {"renewTime": stamp(&self.api).await?}}));
        let renewed = self.api.patch(Kind::Leases, &self.object, changes).await?;
        let is_ours = renewed.is_some_and(|it| is_same(&it, &self.object));
        self.renewed.store(if is_ours { began } else { 0 }, Ordering::Relaxed);
        Ok(is_ours)
    }
}

/// The server takes only microseconds.
pub(crate) async fn stamp(api: &Arc<Api>) -> Result<String> {
    Ok(format!("{:.6}", jiff::Timestamp::from_second(api.now().await?.try_into()?)?))
}

pub(crate) fn name(subject: &str) -> String {
    marks::key("paddock-", subject)
}
