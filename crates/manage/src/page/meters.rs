//! Keeps a way into one container open, and reads it whenever a page asks for the list.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use model::record::Record;
use model::spec::Limits;
use serde::Serialize;
use session_protocol::Consumption;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use wire::egress::ControlRequest;

use crate::instance::Instance;

/// Each costs the back end an `exec`, and a click must not queue behind hundreds.
const OPENED_AT_ONCE: usize = 6;
/// However many pages ask. Over a shorter time, the share of CPU would jump about.
const SHORTEST_PAUSE: Duration = Duration::from_millis(800);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub(super) struct Meter<T> {
    last: Rc<Cell<Option<T>>>,
    _reading: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(super) struct Pace {
    ticks: watch::Sender<()>,
    opening: Rc<Semaphore>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Usage {
    /// Cores.
    pub(super) cpu: Share<f64>,
    memory: Share<u64>,
    disk: Share<u64>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Share<T> {
    used: Option<T>,
    pub(super) limit: Option<T>,
}

#[derive(Clone, Copy)]
pub(super) struct Asking {
    pub(super) waiting: usize,
    pub(super) limits: Option<Limits>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { ticks: watch::Sender::default(), opening: Rc::new(Semaphore::new(OPENED_AT_ONCE)) }
    }
}

impl Pace {
    pub(super) fn read_again(&self) {
        self.ticks.send_replace(());
    }

    async fn in_turn<T>(&self, open: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.opening.acquire().await?;
        open.await
    }

    async fn next(&self) -> Result<()> {
        let mut ticks = self.ticks.subscribe();
        sleep(SHORTEST_PAUSE).await;
        Ok(ticks.changed().await?)
    }
}

impl Meter<Usage> {
    pub(super) fn of_app(instance: &Instance, service: &str, pace: &Pace) -> Self {
        let (instance, service, pace) = (instance.clone(), service.to_owned(), pace.clone());
        Self::new(async move |last| {
            let session = instance.backend.open_session(&instance.name, &service);
            let (session, mut before) = (pace.in_turn(session).await?, None);
            loop {
                let now = (session.consumption().await?, Instant::now());
                last.set(Some(Usage::between(before.replace(now), now)));
                pace.next().await?;
            }
        })
    }
}

impl Meter<Asking> {
    pub(super) fn of_proxy(instance: &Instance, pace: &Pace) -> Self {
        let (instance, pace) = (instance.clone(), pace.clone());
        Self::new(async move |last| {
            let (mut control, mut limits) = (pace.in_turn(instance.control()).await?, None);
            loop {
                let said = control.ask(&ControlRequest::Describe).await?;
                if let Some(record) = said.record.filter(|_| said.provisioned && limits.is_none()) {
                    limits = Some(Record::parse(record.as_bytes())?.spec.limits);
                }
                last.set(Some(Asking { waiting: said.waiting.len(), limits }));
                if said.provisioned && !said.asks {
                    return Ok(());
                }
                pace.next().await?;
            }
        })
    }
}

impl<T: Copy + 'static> Meter<T> {
    /// `None` until the container answers, and again once it does not.
    pub(super) fn reading(&self) -> Option<T> {
        self.last.get()
    }

    fn new(read: impl AsyncFn(&Cell<Option<T>>) -> Result<()> + 'static) -> Self {
        let last = Rc::new(Cell::new(None));
        let shared = last.clone();
        let reading = spawn_local(async move {
            let mut pause = SHORTEST_PAUSE;
            while read(&shared).await.is_err() {
                pause = shared.take().map_or(LONGEST_RETRY.min(pause * 2), |_| SHORTEST_PAUSE);
                sleep(pause).await;
            }
        });
        Self { last, _reading: AbortOnDropHandle::new(reading) }
    }
}

impl Usage {
    fn between(
        before: Option<(Consumption, Instant)>,
        (now, time): (Consumption, Instant),
    ) -> Self {
        let cores = before.and_then(|(before, then)| {
            Some(now.cpu_time?.saturating_sub(before.cpu_time?).div_duration_f64(time - then))
        });
        Self {
            cpu: Share { used: cores, limit: now.cpu_limit },
            memory: Share { used: now.memory, limit: now.memory_limit },
            disk: Share { used: now.disk, limit: now.disk_limit },
        }
    }
}
