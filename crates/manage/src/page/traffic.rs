//! One instance's audit. While its `egress` runs, each look reads only the new records.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use backend::{ControlChannel, SharedBackend};
use egress_policy::Hostname;
use model::audit::{self, Chart, HostLists, Traffic};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use wire::audit::AUDIT_FILE;
use wire::egress::{ControlRequest, Waiting};

use super::feeds::Feeds;
use super::looks::Seen;
use crate::instance::{HOST_FILES, Instance, hosts_in};

const UNWATCHED: Duration = Duration::from_secs(60);
/// An `egress` that cannot tell what is new is read whole, and so less often.
const WHOLE_READ_PAUSE: Duration = Duration::from_secs(3);
/// Twice a full audit. A flood may never let the end be reached.
const MAX_PARTS: usize = 16;

#[derive(Default)]
pub(super) struct TrafficFeeds(Feeds<Seen, Mutex<Feed>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TrafficQuery {
    of: Seen,
    /// The chart's seconds. `None` is all.
    span: Option<u32>,
    search: String,
    /// The hosts may have changed, so what was read from the disk is read again.
    afresh: bool,
}

#[derive(Serialize)]
pub(super) struct TrafficReport {
    has_proxy: bool,
    waiting: Vec<Waiting>,
    #[serde(flatten)]
    hosts: HostLists,
    chart: Chart,
    /// Unix seconds.
    now: u64,
}

#[derive(Default)]
struct Feed {
    traffic: Traffic,
    listed: BTreeSet<Hostname>,
    waiting: Vec<Waiting>,
    control: Option<ControlChannel>,
    /// When the files were read, if there is no channel.
    read_at: Option<Instant>,
    is_running: bool,
    has_proxy: bool,
}

impl TrafficFeeds {
    pub(super) async fn answer(
        &self,
        backend: &SharedBackend,
        query: TrafficQuery,
    ) -> Result<TrafficReport> {
        let feed = self.0.get(query.of.clone(), Mutex::default);
        let mut feed = feed.lock().await;
        let is_stale = |read: Instant| feed.is_running && read.elapsed() > WHOLE_READ_PAUSE;
        if (query.afresh || feed.read_at.is_none_or(is_stale)) && feed.follow().await.is_err() {
            *feed = Feed::open(&*query.of.look(backend).await?).await?;
        }
        let (span, now) = (query.span.map(u64::from), backend.now().await?);
        Ok(TrafficReport {
            has_proxy: feed.has_proxy,
            waiting: feed.waiting.clone(),
            hosts: feed.traffic.hosts(&feed.listed, &feed.waiting, &query.search),
            chart: feed.traffic.chart(span, (feed.is_running || span.is_some()).then_some(now)),
            now,
        })
    }

    pub(super) fn drop_unwatched(&self) {
        self.0.drop_unused_for(UNWATCHED);
    }
}

impl Feed {
    async fn open(instance: &Instance) -> Result<Self> {
        let is_running = instance.has_running_egress();
        let has_proxy = !instance.is_one_off() || instance.egress().is_some();
        let control = instance.control().await.ok();
        let mut feed = Self { control, is_running, has_proxy, ..Self::default() };
        if feed.follow().await.is_err() {
            let [record, changes, list] = HOST_FILES;
            let files = instance.read_states([AUDIT_FILE, record, changes, list]);
            let [lines, host_files @ ..] = files.await?;
            (feed.listed, feed.traffic) = (hosts_in(host_files)?.0, Traffic::default());
            feed.waiting = instance.describe().await.unwrap_or_default().waiting;
            feed.add(lines.unwrap_or_default()).await?;
            feed.read_at = Some(Instant::now());
        }
        Ok(feed)
    }

    /// After a failure there is no channel, since its place in the audit may no longer be ours.
    async fn follow(&mut self) -> Result<()> {
        let mut control = self.control.take().context("there is no channel")?;
        for _ in 0..MAX_PARTS {
            let said = control.ask(&ControlRequest::Audit).await?;
            let part = said.audit.context("egress sent no records")?;
            if part.is_first {
                self.traffic = Traffic::default();
            }
            self.add(part.lines.into_bytes()).await?;
            self.listed = said.hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?;
            self.waiting = said.waiting;
            if !part.has_more {
                break;
            }
        }
        self.control = Some(control);
        Ok(())
    }

    async fn add(&mut self, lines: Vec<u8>) -> Result<()> {
        self.traffic.add(spawn_blocking(move || audit::parse(&lines)).await??);
        Ok(())
    }
}
