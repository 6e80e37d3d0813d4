//! The last lines of an instance's apps, followed for as long as a page shows them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use backend::{Container, LogQuery, SharedBackend};
use futures_util::{TryStreamExt, stream};
use report::text;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::feeds::Feeds;
use super::looks::Seen;
use crate::instance::Instance;

const UNWATCHED: Duration = Duration::from_secs(10);
const MAX_LINES: usize = 2000;
const MAX_BYTES: usize = 2 << 20;
/// An app that prints more in a second is not followed: its last lines are fetched once a second.
const FLOOD_LINES: usize = 20_000;
const FLOOD_BYTES: usize = 16 << 20;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Logs(Feeds<(Seen, Option<String>), Mutex<Option<Feed>>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LogsQuery {
    of: Seen,
    /// `None` is all.
    service: Option<String>,
    /// From the last answer.
    after: Option<Place>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    /// Another for each time that the log is read anew.
    reading: u32,
    line: usize,
}

#[derive(Serialize)]
pub(super) struct LogsReport {
    services: Vec<String>,
    /// They do not join on to those that the page has, and take their place.
    replaces: bool,
    /// Each with its service.
    lines: Vec<(String, String)>,
    place: Place,
}

struct Feed {
    services: Vec<String>,
    tail: Rc<RefCell<Tail>>,
    _following: Option<AbortOnDropHandle<()>>,
}

struct Tail {
    lines: VecDeque<(Rc<str>, Vec<u8>)>,
    bytes: usize,
    end: Place,
    failure: Option<io::Error>,
}

impl Logs {
    pub(super) async fn answer(
        &self,
        backend: &SharedBackend,
        query: LogsQuery,
    ) -> Result<LogsReport> {
        let slot = self.0.get((query.of.clone(), query.service.clone()), Mutex::default);
        let mut slot = slot.lock().await;
        let feed = match slot.take() {
            Some(feed) => feed,
            None => Feed::open(&*query.of.look(backend).await?, query.service.as_deref()).await?,
        };
        feed.tail.borrow_mut().failure.take().map_or(Ok(()), Err).context("cannot read the log")?;
        let feed = slot.insert(feed);
        Ok(feed.tail.borrow().after(query.after, feed.services.clone()))
    }

    pub(super) fn drop_unwatched(&self) {
        self.0.drop_unused_for(UNWATCHED);
    }
}

impl Feed {
    async fn open(instance: &Instance, only: Option<&str>) -> Result<Self> {
        let is_wanted = |service: &str| only.is_none_or(|only| only == service);
        let (mut tail, mut services) = (Tail::new(), Vec::new());
        services.extend(instance.apps().map(|app| app.service.clone()));
        if services.is_empty() {
            services.extend(instance.record().await?.layouts.keys().map(ToString::to_string));
            for service in services.iter().filter(|service| is_wanted(service)) {
                tail.add(&service.as_str().into(), &instance.saved_log(service).await?);
            }
        }
        services.sort();
        let tail = Rc::new(RefCell::new(tail));
        let apps = Vec::from_iter(instance.apps().filter(|app| is_wanted(&app.service)).cloned());
        let (backend, shared) = (instance.backend.clone(), tail.clone());
        let following = (!apps.is_empty()).then(|| {
            AbortOnDropHandle::new(spawn_local(async move {
                let outcome = follow(&backend, &apps, &shared).await;
                shared.borrow_mut().failure = outcome.err();
            }))
        });
        Ok(Self { services, tail, _following: following })
    }
}

async fn follow(
    backend: &SharedBackend,
    apps: &[Container],
    tail: &RefCell<Tail>,
) -> io::Result<()> {
    let last_lines = Some(MAX_LINES.div_ceil(apps.len()) as u32);
    loop {
        let mut chunks = stream::select_all(apps.iter().map(|app| {
            let service = Rc::<str>::from(&*app.service);
            let query = LogQuery { follow: true, last_lines, stdout_only: false };
            backend.logs(app, query).map_ok(move |chunk| (service.clone(), chunk))
        }));
        let (mut since, mut lines, mut bytes, mut is_new) = (Instant::now(), 0, 0, true);
        while lines < FLOOD_LINES && bytes < FLOOD_BYTES {
            let Some((service, chunk)) = chunks.try_next().await? else { return Ok(()) };
            if std::mem::take(&mut is_new) {
                tail.replace(Tail::new());
            }
            tail.borrow_mut().add(&service, &chunk);
            if since.elapsed() > SECOND {
                (since, lines, bytes) = (Instant::now(), 0, 0);
            }
            (lines, bytes) = (lines + 1, bytes + chunk.len());
        }
        drop(chunks);
        tokio::time::sleep(SECOND).await;
    }
}

impl Tail {
    fn new() -> Self {
        let end = Place { reading: host::random::number(), line: 0 };
        Self { lines: VecDeque::new(), bytes: 0, end, failure: None }
    }

    fn add(&mut self, service: &Rc<str>, text: &[u8]) {
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            let line = &line[line.len().saturating_sub(MAX_BYTES)..];
            self.lines.push_back((service.clone(), line.to_vec()));
            (self.bytes, self.end.line) = (self.bytes + line.len(), self.end.line + 1);
            while self.lines.len() > MAX_LINES || self.bytes > MAX_BYTES {
                self.bytes -= self.lines.pop_front().map_or(0, |(_, line)| line.len());
            }
        }
    }

    fn after(&self, place: Option<Place>, services: Vec<String>) -> LogsReport {
        let first = self.end.line - self.lines.len();
        let place = place.filter(|place| place.reading == self.end.reading);
        let known = place.and_then(|place| place.line.checked_sub(first));
        let lines = self.lines.iter().skip(known.unwrap_or(0)).map(|(service, line)| {
            let line = text::without_colours(&String::from_utf8_lossy(line));
            (service.to_string(), text::printable_lines(line.trim_end_matches(['\r', '\n'])))
        });
        LogsReport { services, replaces: known.is_none(), lines: lines.collect(), place: self.end }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_gets_each_line_once_or_learns_that_it_missed_some() {
        let (mut tail, app) = (Tail::new(), Rc::from("app"));
        let mut place = None;
        let mut ask = |tail: &Tail| {
            let report = tail.after(place, Vec::new());
            place = Some(report.place);
            (report.replaces, Vec::from_iter(report.lines.into_iter().map(|(_, line)| line)))
        };
        tail.add(&app, b"\x1b[31mred\x1b[0m\r\n\x07\xff\n");
        assert_eq!(ask(&tail), (true, vec!["red".into(), "\\u{7}\u{fffd}".into()]));
        tail.add(&app, b"next\n");
        assert_eq!(ask(&tail), (false, vec!["next".into()]));
        assert_eq!(ask(&tail), (false, Vec::new()));
        tail.add(&app, "x\n".repeat(MAX_LINES + 1).as_bytes());
        assert_eq!(ask(&tail), (true, vec!["x".into(); MAX_LINES]));
        tail.add(&app, &vec![b'y'; 2 * MAX_BYTES]);
        assert_eq!((tail.lines.len(), tail.bytes), (1, MAX_BYTES));
        assert!(ask(&Tail::new()).0);
    }
}
