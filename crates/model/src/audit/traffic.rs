//! An audit that is read as it grows, and what a page shows of it. A flood makes no list longer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use egress_policy::Hostname;
use report::text;
use serde::Serialize;
use wire::audit::{AuditRecord, Reason, Subject};
use wire::egress::Waiting;

use super::chart::{Chart, Timeline, is_refusal, is_tunnel};
use super::summary::{is_unlisted, wanted_host};
use super::sums::{Row, Sums};
use super::words;

const MAX_REFUSED: usize = 50;
const MAX_REASONS: usize = 4;

#[derive(Default)]
pub struct Traffic {
    sums: Sums,
    timeline: Timeline,
}

#[derive(Debug, Serialize)]
pub struct HostLists {
    /// Every listed host, and whatever else was reached.
    reached: Vec<HostRow>,
    /// The latest first.
    refused: Vec<HostRow>,
    more_refused: usize,
    dropped: u64,
}

#[derive(Debug, Default, Serialize)]
struct HostRow {
    host: String,
    /// What `allow` or `revoke` would be given, if either can help.
    name: Option<Hostname>,
    is_listed: bool,
    reasons: BTreeSet<String>,
    #[serde(flatten)]
    sum: Row,
}

impl Traffic {
    pub fn add(&mut self, records: Vec<AuditRecord>) {
        for record in records {
            self.timeline.add(&record);
            self.sums.add(record);
        }
    }

    /// Seconds: the `span` before `now`. With none it is all, and with no `now` up to the last record.
    pub fn chart(&self, span: Option<u64>, now: Option<u64>) -> Chart {
        self.timeline.chart(span, now)
    }

    /// Of the refused hosts, only those with `search` in their names.
    pub fn hosts(
        &self,
        listed: &BTreeSet<Hostname>,
        waiting: &[Waiting],
        search: &str,
    ) -> HostLists {
        let open = listed.iter().map(Hostname::as_str).chain(waiting.iter().map(|it| &*it.host));
        let (open, search) = (BTreeSet::from_iter(open), search.trim().to_lowercase());
        let refusals = self.sums.rows.iter().filter(|(subject, _)| {
            let is_settled = is_unlisted(subject) && open.contains(&*subject.host);
            is_refusal(subject) && !is_settled && subject.host.contains(&search)
        });
        let refusals = Vec::from_iter(refusals);
        let mut by_host = Vec::from_iter(refusals.chunk_by(|a, b| a.0.host == b.0.host));
        by_host.sort_by_cached_key(|all| Reverse(all.iter().map(|it| it.1.last_seen).max()));
        HostLists {
            reached: self.reached(listed),
            refused: by_host.iter().take(MAX_REFUSED).map(|all| HostRow::refused(all)).collect(),
            more_refused: by_host.len().saturating_sub(MAX_REFUSED),
            dropped: self.sums.dropped,
        }
    }

    fn reached(&self, listed: &BTreeSet<Hostname>) -> Vec<HostRow> {
        let mut all = BTreeMap::<String, HostRow>::new();
        for host in listed {
            let row = HostRow { name: Some(host.clone()), is_listed: true, ..HostRow::default() };
            all.insert(host.to_string(), row);
        }
        for (subject, sum) in self.sums.rows.iter().filter(|(subject, _)| is_tunnel(subject)) {
            let row = all.entry(words::host(subject)).or_insert_with(|| {
                let is_forward = subject.reason == Reason::Forward;
                HostRow {
                    name: subject.host.parse().ok().filter(|_| !is_forward),
                    reasons: [if is_forward { "a forward" } else { "no longer listed" }.into()]
                        .into(),
                    ..HostRow::default()
                }
            });
            row.sum.add(*sum);
        }
        all.into_iter().map(|(host, row)| HostRow { host: text::printable(&host), ..row }).collect()
    }
}

impl HostRow {
    /// They all name one host.
    fn refused(refusals: &[(&Subject, &Row)]) -> Self {
        let mut row = Self::default();
        for (subject, sum) in refusals {
            row.name = row.name.or_else(|| wanted_host(subject));
            row.sum.add(**sum);
            if row.reasons.len() < MAX_REASONS {
                let port = if subject.reason == Reason::Port {
                    format!(" but {}", subject.port)
                } else {
                    String::new()
                };
                row.reasons.insert(text::printable(&(words::why(subject) + &port)));
            }
        }
        Self { host: text::printable(&refusals[0].0.host), ..row }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use wire::audit::{AuditEvent, Totals, TunnelEnd};

    use super::*;

    const START: u64 = 1_800_000_000;

    fn decision(second: u64, host: &str, reason: Reason) -> AuditRecord {
        let subject = Subject::new(host, if reason == Reason::Port { 80 } else { 443 }, reason);
        AuditRecord::new(
            (START + second) * 1000,
            1,
            AuditEvent::Decision { subject, address: None },
        )
    }

    fn tunnel(second: u64, host: &str, received: u64) -> [AuditRecord; 2] {
        let subject = Subject::new(host, 443, Reason::Listed);
        let close = AuditEvent::Close { subject, end: TunnelEnd::Closed, sent: 1, received };
        [
            decision(second, host, Reason::Listed),
            AuditRecord::new((START + second) * 1000, 1, close),
        ]
    }

    fn traffic(records: impl IntoIterator<Item = AuditRecord>) -> Traffic {
        let mut traffic = Traffic::default();
        traffic.add(records.into_iter().collect());
        traffic
    }

    fn column(rows: &Value, field: &str) -> Value {
        rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
    }

    fn total(bars: &Value) -> u64 {
        bars.as_array().unwrap().iter().filter_map(Value::as_u64).sum()
    }

    #[test]
    fn only_a_name_that_allow_would_help_is_offered_and_what_was_settled_is_gone() {
        let refusals = [
            decision(1, "api.example.com", Reason::NotListed),
            decision(2, "waits.example.com", Reason::Unanswered),
            decision(3, "cdn.example.com", Reason::DirectDns),
            decision(4, "cdn.example.com", Reason::NotListed),
            decision(5, "web.example.com", Reason::Port),
            decision(6, "192.0.2.1", Reason::IpAddress),
            decision(7, "\u{202e}moc.example", Reason::NotListed),
            decision(8, "api.example.com", Reason::NoRule),
            decision(9, "api.example.com", Reason::Rule),
        ];
        let tunnels = [tunnel(9, "api.example.com", 10), tunnel(9, "old.example.com", 20)];
        let listed = ["api.example.com", "idle.example.com"].map(|it| it.parse().unwrap()).into();
        let waiting = [Waiting { host: "waits.example.com".into(), since: 0, connections: 1 }];
        let traffic = traffic(refusals.into_iter().chain(tunnels.concat()));
        let lists = json!(traffic.hosts(&listed, &waiting, ""));

        let (refused, reached) = (&lists["refused"], &lists["reached"]);
        assert_eq!(refused[1]["host"], "\\u{202e}moc.example");
        assert_eq!(refused[3]["reasons"], json!(["not port 443 but 80"]));
        assert_eq!(column(refused, "name"), json!([null, null, null, null, "cdn.example.com"]));
        assert_eq!(column(refused, "count"), json!([1, 1, 1, 1, 2]));
        assert_eq!(column(reached, "is_listed"), json!([true, true, false]));
        assert_eq!(column(reached, "count"), json!([1, 0, 1]));
        assert_eq!(column(reached, "received"), json!([10, 0, 20]));
    }

    #[test]
    fn a_flood_is_cut_to_its_latest_and_can_be_searched() {
        let flood = (0..5000).map(|n| decision(n, &format!("h{n}.example.com"), Reason::NotListed));
        let traffic = traffic(flood);
        let lists = traffic.hosts(&BTreeSet::new(), &[], "");
        assert_eq!((lists.refused.len(), lists.more_refused), (50, 4950));
        assert_eq!(lists.refused[0].host, "h4999.example.com");
        let found = traffic.hosts(&BTreeSet::new(), &[], " H7.ex").refused;
        assert_eq!(column(&json!(found), "host"), json!(["h7.example.com"]));
    }

    #[test]
    fn every_byte_of_the_span_is_in_the_bar_of_its_time() {
        for length in [0, 58, 59, 60, 3600, 100 * 86_400] {
            let host = |n| format!("h{n}.example.com");
            let tunnels = (0..9).flat_map(|n| tunnel(length * n / 8, &host(n), 100 * n));
            let chart = json!(traffic(tunnels).chart(None, None));
            let named: u64 = (0..6).map(|index| total(&chart["hosts"][index]["bytes"])).sum();
            assert_eq!((named, total(&chart["others"]["bytes"])), (3306, 303), "{length}");
            let [start, step] = ["start", "step"].map(|key| chart[key].as_u64().unwrap());
            let bar = (START + length / 2 - start) / step;
            assert_eq!(chart["hosts"][4]["host"], host(4));
            assert_eq!(chart["hosts"][4]["bytes"][bar as usize], 401, "{length}");
        }
        let records = [tunnel(0, "old.example.com", 5), tunnel(900, "new.example.com", 5)].concat();
        let chart = json!(traffic(records).chart(Some(300), Some(START + 1000)));
        assert_eq!(column(&chart["hosts"], "host"), json!(["new.example.com"]));
    }

    #[test]
    fn totals_of_a_full_audit_count_in_the_list_and_make_no_peak_in_the_chart() {
        let mut totals = Totals::default();
        (0..100).flat_map(|n| tunnel(n, "a.example.com", 9)).for_each(|it| totals.add(it, 9));
        let mut merged_in_a_rush = tunnel(201, "a.example.com", 49);
        merged_in_a_rush.iter_mut().for_each(|record| record.count = 5);
        let recent = [tunnel(200, "a.example.com", 9), merged_in_a_rush].concat();
        let traffic = traffic(totals.into_records().chain(recent));
        let chart = json!(traffic.chart(None, None));
        assert_eq!((total(&chart["hosts"][0]["bytes"]), &chart["untimed"]), (60, &json!(100)));
        assert_eq!(traffic.hosts(&BTreeSet::new(), &[], "").reached[0].sum.count, 106);
    }
}
