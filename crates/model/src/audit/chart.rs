//! Traffic by host over time, in bars of equal length.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use report::text;
use serde::Serialize;
use wire::audit::{AuditEvent, AuditRecord, Reason, Subject, Verdict};

use super::sums::Row;

const BARS: u64 = 60;
const NAMED_HOSTS: usize = 6;
const DAY: u64 = 24 * 3600;
/// Seconds that a bar may stand for. Beyond these it takes whole days.
const STEPS: [u64; 15] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10_800, 21_600];

#[derive(Debug, Serialize)]
pub struct Chart {
    /// Unix seconds.
    start: u64,
    step: u64,
    /// The busiest first.
    hosts: Vec<Series>,
    others: Series,
    refused: Series,
    /// Events that the audit keeps only as totals, so that their times are unknown.
    untimed: u64,
}

#[derive(Debug, Serialize)]
struct Series {
    host: String,
    connections: Vec<u64>,
    bytes: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Timeline {
    allowed: BTreeMap<String, Vec<Row>>,
    refused: Vec<Row>,
    untimed: u64,
    totals: Totals,
}

/// A full audit begins with the totals of its older part, which stand in the order of their subjects.
#[derive(Default)]
enum Totals {
    #[default]
    Ahead,
    At((Subject, bool)),
    Passed,
}

impl Timeline {
    pub(super) fn add(&mut self, record: &AuditRecord) {
        let Some(subject) = record.subject() else { return };
        let row = Row::of(record);
        if self.is_among_totals(record, subject) && record.count > 1 {
            self.untimed = self.untimed.saturating_add(row.count);
        } else if is_tunnel(subject) {
            self.allowed.entry(subject.host.clone()).or_default().push(row);
        } else if is_refusal(subject) {
            self.refused.push(row);
        }
    }

    /// The `span` of seconds before `now`. With none it is all, and with no `now` up to the last record.
    pub(super) fn chart(&self, span: Option<u64>, now: Option<u64>) -> Chart {
        let times = || self.allowed.values().flatten().chain(&self.refused).map(seconds);
        let end = now.or(times().max()).unwrap_or_default();
        let span = span.unwrap_or_else(|| end.saturating_sub(times().min().unwrap_or(end)));
        // The last bar has only just begun.
        let least = span.div_ceil(BARS - 1);
        let step = STEPS.into_iter().find(|step| *step >= least);
        let step = step.unwrap_or(least.div_ceil(DAY) * DAY);
        let start = (end / step).saturating_sub(BARS - 1) * step;

        let bars = |rows: &[Row]| {
            let mut bars = [Row::default(); BARS as usize];
            for row in rows.iter().filter(|row| seconds(row) >= start) {
                // The record's clock may be a moment ahead of ours.
                bars[((seconds(row) - start) / step).min(BARS - 1) as usize].add(*row);
            }
            bars
        };
        let mut hosts = Vec::from_iter(self.allowed.iter().map(|(host, rows)| (host, bars(rows))));
        hosts.retain(|(_, bars)| weight(bars) > (0, 0));
        hosts.sort_by_cached_key(|(_, bars)| Reverse(weight(bars)));
        let others = hosts.split_off(hosts.len().min(NAMED_HOSTS));
        let others = Vec::from_iter(others.into_iter().flat_map(|(_, bars)| bars));
        Chart {
            start,
            step,
            hosts: hosts.iter().map(|(host, bars)| Series::new(host, bars)).collect(),
            others: Series::new("other hosts", &bars(&others)),
            refused: Series::new("refused", &bars(&self.refused)),
            untimed: self.untimed,
        }
    }

    fn is_among_totals(&mut self, record: &AuditRecord, subject: &Subject) -> bool {
        let key = || (subject.clone(), matches!(record.event, AuditEvent::Close { .. }));
        self.totals = match &self.totals {
            Totals::Ahead => Totals::At(key()),
            Totals::At(last) if *last < key() => Totals::At(key()),
            _ => Totals::Passed,
        };
        !matches!(self.totals, Totals::Passed)
    }
}

impl Series {
    fn new(host: &str, bars: &[Row]) -> Self {
        Self {
            host: text::printable(host),
            connections: bars.iter().map(|bar| bar.count).collect(),
            bytes: bars.iter().map(bytes).collect(),
        }
    }
}

/// A rule's records count the requests within a tunnel.
pub(super) fn is_tunnel(subject: &Subject) -> bool {
    subject.verdict == Verdict::Allowed && subject.reason != Reason::Rule
}

pub(super) fn is_refusal(subject: &Subject) -> bool {
    matches!(subject.verdict, Verdict::Denied | Verdict::Failed)
}

fn weight(bars: &[Row]) -> (u64, u64) {
    let mut total = Row::default();
    bars.iter().for_each(|bar| total.add(*bar));
    (bytes(&total), total.count)
}

fn bytes(row: &Row) -> u64 {
    row.sent.saturating_add(row.received)
}

fn seconds(row: &Row) -> u64 {
    row.last_seen / 1000
}
