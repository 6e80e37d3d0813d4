//! While an app comes up: tells the user of the hosts that wait for an answer, and keeps that time
//! from counting against the app.

use std::collections::BTreeSet;
use std::time::Duration;

use backend::ControlChannel;
use egress_policy::Hostname;
use report::events;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use wire::egress::{ControlRequest, Waiting};

use crate::instance::Instance;

/// A start that is quicker than this never looks.
const INTERVAL: Duration = Duration::from_millis(400);
/// An app can go on asking for ever, and nobody may be there.
const MAX_EXCUSED: Duration = Duration::from_secs(30 * 60);
const MAX_TOLD: usize = 100;

pub(in crate::launch) struct AnswerWatch<'a> {
    instance: &'a Instance,
    /// The lock only lets a rollout be shared between threads.
    control: Mutex<Option<ControlChannel>>,
    /// Until `egress` says that it does not, or says nothing.
    may_ask: bool,
    looked: Instant,
    told: BTreeSet<Hostname>,
    is_waiting: bool,
    excused: Duration,
}

/// For a sandbox that runs. Returns when it has ended, or soon if it asks nothing.
pub(crate) async fn tell_of_waiting_hosts(instance: &Instance, tell: impl Fn(String)) {
    let mut watch = AnswerWatch::new(instance, true);
    while watch.may_ask {
        sleep(INTERVAL).await;
        watch.notices().await.into_iter().for_each(&tell);
    }
}

impl<'a> AnswerWatch<'a> {
    /// Unless it `may_ask`, `egress` is never consulted.
    pub(in crate::launch) fn new(instance: &'a Instance, may_ask: bool) -> Self {
        let (control, told, is_waiting, excused) = Default::default();
        Self { instance, control, may_ask, looked: Instant::now(), told, is_waiting, excused }
    }

    /// Returns once `patience` has passed with no host waiting.
    pub(super) async fn outlast(mut self, patience: Duration) {
        let due = Instant::now() + patience;
        while !self.has_passed(due, Instant::now()) {
            let left = (due + self.excused).saturating_duration_since(Instant::now());
            sleep(if self.is_waiting { INTERVAL } else { INTERVAL.min(left) }).await;
            self.look().await;
        }
    }

    /// Whether it is past `due`, with the time of the questions added to that.
    pub(in crate::launch) fn has_passed(&self, due: Instant, now: Instant) -> bool {
        !self.is_waiting && now >= due + self.excused
    }

    pub(in crate::launch) fn has_asked(&self) -> bool {
        !self.told.is_empty()
    }

    pub(in crate::launch) async fn look(&mut self) {
        self.notices().await.into_iter().for_each(events::note);
    }

    /// One for each host that has begun to wait. None if it looked a moment ago.
    async fn notices(&mut self) -> Vec<String> {
        if !self.may_ask || self.looked.elapsed() < INTERVAL {
            return Vec::new();
        }
        let waiting = self.waiting().await;
        self.may_ask = waiting.is_some();
        let (waiting, now) = (waiting.unwrap_or_default(), Instant::now());
        let since = std::mem::replace(&mut self.looked, now);
        if self.is_waiting || !waiting.is_empty() {
            self.excused = MAX_EXCUSED.min(self.excused + (now - since));
        }
        self.is_waiting = !waiting.is_empty() && self.excused < MAX_EXCUSED;
        let hosts = waiting.iter().filter_map(|it| it.host.parse::<Hostname>().ok());
        let name = &self.instance.name;
        let new = hosts.filter(|host| self.told.len() < MAX_TOLD && self.told.insert(host.clone()));
        new.map(|host| {
            format!("{host} waits for an answer. In another terminal: `manage allow {name} {host}`, or `manage egress {name} --follow`")
        })
        .collect()
    }

    async fn waiting(&mut self) -> Option<Vec<Waiting>> {
        let control = self.control.get_mut();
        if control.is_none() {
            *control = self.instance.backend.open_control(&self.instance.name).await.ok();
        }
        let described = control.as_mut()?.ask(&ControlRequest::Describe).await.ok()?;
        described.asks.then_some(described.waiting)
    }
}
