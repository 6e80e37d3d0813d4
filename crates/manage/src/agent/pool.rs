//! One-offs that are started before anyone asks. Each is handed out once, and another takes its place.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use backend::SharedBackend;
use config::settings::MergedSettings;
use futures_util::future::join_all;
use report::{error, events};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::backends;
use crate::launch::{OneOff, OneOffTemplate, WarmOneOff};

/// Starting and removing containers takes the CPU that a short command needs, so both wait.
pub(crate) const HEAD_START: Duration = Duration::from_millis(50);
const MAX_SIZE: usize = 256;
/// More would only wait in the engine, until their requests time out.
const STARTS_AT_ONCE: usize = 8;
/// Between two looks at a container that waits, and two tries to replace it.
const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Pool {
    pub(super) backend: SharedBackend,
    pub(super) template: OneOffTemplate,
    slots: Vec<Slot>,
    turns: Semaphore,
    /// They stay here until they are removed, which fails while the engine restarts.
    dead: Mutex<Vec<WarmOneOff>>,
}

#[derive(Default)]
struct Slot {
    warm: Mutex<Option<WarmOneOff>>,
    emptied: Notify,
}

impl Pool {
    /// It is empty until it is [filled](Self::fill).
    pub(crate) async fn new(
        backend: SharedBackend,
        settings: MergedSettings,
        size: usize,
    ) -> Result<Self> {
        ensure!((1..=MAX_SIZE).contains(&size), "a pool's size is from 1 to {MAX_SIZE}");
        settings.spec.workspace.as_deref().map(workspace::check).transpose()?;
        let template = OneOffTemplate::new(&backend, settings).await?;
        let slots = std::iter::repeat_with(Slot::default).take(size).collect();
        Ok(Self {
            backend,
            template,
            slots,
            turns: Semaphore::new(STARTS_AT_ONCE),
            dead: Mutex::default(),
        })
    }

    /// After a failure it starts no more. No start is cut short, as that would leave parts behind.
    pub(crate) async fn fill(&self, closing: &CancellationToken) -> Result<()> {
        let given_up = closing.child_token();
        let fill =
            async |slot| self.refill(slot, &given_up).await.inspect_err(|_| given_up.cancel());
        join_all(self.slots.iter().map(fill)).await.into_iter().collect()
    }

    /// Replaces what is taken or lost, until `closing`.
    pub(crate) async fn keep_full(&self, closing: &CancellationToken) {
        join_all(self.slots.iter().map(|slot| self.tend(slot, closing))).await;
    }

    pub(crate) async fn empty(&self) {
        let waiting = self.slots.iter().filter_map(|slot| slot.lock().take());
        self.dead().extend(waiting);
        super::warn_if_left(self.bury().await);
    }

    /// With none waiting, it starts one. Returns when its `lifetime` began, too.
    pub(super) async fn take(
        &self,
        settings: &MergedSettings,
        lifetime: Duration,
    ) -> Result<(Instant, OneOff)> {
        let warm = loop {
            let Some(mut warm) = self.slots.iter().find_map(Slot::take) else {
                let _turn = self.turns.acquire().await?;
                // One may have come meanwhile.
                if self.slots.iter().any(|slot| slot.lock().is_some()) {
                    continue;
                }
                match self.template.warm().await {
                    Ok(warm) => break warm,
                    // If the engine is down, this says so better.
                    Err(error) => return Err(backends::connect().await.err().unwrap_or(error)),
                }
            };
            if warm.is_usable() && warm.has_its_proxy().await {
                break warm;
            }
            self.dead().push(warm);
        };
        Ok((Instant::now(), self.template.release(warm, settings, lifetime).await?))
    }

    async fn tend(&self, slot: &Slot, closing: &CancellationToken) {
        let mut was_failing = false;
        loop {
            tokio::select! {
                biased;
                () = closing.cancelled() => return,
                () = slot.emptied.notified() => sleep(HEAD_START).await,
                () = sleep(INTERVAL) => {}
            }
            let stale = slot.lock().take_if(|warm| !warm.is_usable());
            self.dead().extend(stale);
            let _tried_again = self.bury().await;
            let failure = self.refill(slot, closing).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                events::warn(format!("cannot refill a pool: {}", error::describe(error)));
            }
            was_failing = failure.is_some();
        }
    }

    async fn refill(&self, slot: &Slot, closing: &CancellationToken) -> Result<()> {
        if slot.lock().is_some() {
            return Ok(());
        }
        let _turn = self.turns.acquire().await?;
        if !closing.is_cancelled() {
            let warm = self.template.warm().await?;
            *slot.lock() = Some(warm);
        }
        Ok(())
    }

    async fn bury(&self) -> Result<()> {
        let bury = async |mut warm: WarmOneOff| {
            warm.discard().await.inspect_err(|_| self.dead().push(warm))
        };
        let dead = std::mem::take(&mut *self.dead());
        join_all(dead.into_iter().map(bury)).await.into_iter().collect()
    }

    fn dead(&self) -> MutexGuard<'_, Vec<WarmOneOff>> {
        self.dead.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slot {
    fn take(&self) -> Option<WarmOneOff> {
        self.lock().take().inspect(|_| self.emptied.notify_one())
    }

    fn lock(&self) -> MutexGuard<'_, Option<WarmOneOff>> {
        self.warm.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
