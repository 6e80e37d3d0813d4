//! The audit as a table, and what to do about it.

use std::collections::{BTreeMap, BTreeSet};

use egress_policy::Hostname;
use report::text::{self, BinaryBytes};
use wire::audit::{AuditRecord, Reason, Subject, Verdict};
use wire::egress::Waiting;

use super::sums::{Row, Sums};
use super::words::{host, verdict, why};
use crate::spec::InstanceName;

const MAX_ALLOW_LINES: usize = 20;

/// How the instance stands, beside what its audit says.
pub struct Standing {
    pub listed: BTreeSet<Hostname>,
    pub waiting: Vec<Waiting>,
    pub is_transparent: bool,
    /// Unix seconds.
    pub now: u64,
}

/// A table by host and what to do about its denials.
pub fn report(name: &InstanceName, records: Vec<AuditRecord>, standing: &Standing) -> String {
    let mut sums = Sums::default();
    records.into_iter().for_each(|record| sums.add(record));
    let Sums { rows, dropped } = sums;
    let mut parts = vec![table(&rows, standing)];
    if dropped > 0 {
        parts.push(format!("{dropped} more records were dropped to keep the audit bounded."));
    }
    let mut newest_first: Vec<_> = rows.iter().filter(|(it, _)| it.names_a_host()).collect();
    newest_first.sort_by_key(|(_, row)| std::cmp::Reverse(row.last_seen));
    let subjects: Vec<_> = newest_first.into_iter().map(|(subject, _)| subject).collect();
    if !standing.is_transparent && subjects.iter().any(|it| it.reason == Reason::DirectDns) {
        parts.push(
            "A client that ignores the proxy must be pointed at HTTPS_PROXY, since `transparent` is \
             off."
                .to_owned(),
        );
    }
    if rows.keys().any(|subject| matches!(subject.reason, Reason::NoRule | Reason::Ambiguous)) {
        parts
            .push("The app was told why `rules` refused each request. No path is recorded.".into());
    }
    parts.extend(allow_lines(name, &subjects, standing));
    if !standing.waiting.is_empty() {
        parts.push(format!(
            "`manage revoke {name} HOST` refuses one that waits, and `manage egress {name} --follow` \
             asks about each."
        ));
    }
    parts.join("\n\n")
}

fn table(rows: &BTreeMap<Subject, Row>, standing: &Standing) -> String {
    let ago =
        |time: u64| format!("{} ago", text::duration(standing.now.saturating_sub(time / 1000)));
    let waiting = standing.waiting.iter().map(|Waiting { host, since, connections }| {
        let (why, count) = (format!("not listed, asked {}", ago(*since)), connections.to_string());
        [host, "waiting", &why, &count, "-", "-", "now"].map(String::from)
    });
    let header = ["HOST", "VERDICT", "REASON", "COUNT", "SENT", "RECEIVED", "LAST SEEN"];
    let cells = rows.iter().map(|(subject, row)| {
        let bytes = |count| match subject.verdict {
            Verdict::Allowed if subject.reason != Reason::Rule => BinaryBytes(count).to_string(),
            _ => "-".to_owned(),
        };
        [
            host(subject),
            verdict(subject).to_owned(),
            why(subject),
            row.count.to_string(),
            bytes(row.sent),
            bytes(row.received),
            ago(row.last_seen),
        ]
    });
    text::table([header.map(String::from)].into_iter().chain(waiting).chain(cells))
}

/// Only a [`Hostname`] goes into a line that will be pasted into a shell.
fn allow_lines(name: &InstanceName, subjects: &[&Subject], standing: &Standing) -> Option<String> {
    let denied = subjects.iter().filter_map(|subject| wanted_host(subject));
    let mut seen = standing.listed.clone();
    let waiting = standing.waiting.iter().filter_map(|waiting| allowable(&waiting.host));
    let lines: String = (waiting.chain(denied))
        .filter(|host| seen.insert(host.clone()))
        .take(MAX_ALLOW_LINES)
        .map(|host| format!("\n  manage allow {name} {host}"))
        .collect();
    (!lines.is_empty()).then(|| format!("To allow a host that you trust:{lines}"))
}

/// The host of a denial that `allow` would have spared.
pub(super) fn wanted_host(subject: &Subject) -> Option<Hostname> {
    allowable(&subject.host).filter(|_| is_unlisted(subject) && subject.names_a_host())
}

pub(super) fn is_unlisted(subject: &Subject) -> bool {
    matches!(subject.reason, Reason::NotListed | Reason::DirectDns | Reason::Unanswered)
}

fn allowable(host: &str) -> Option<Hostname> {
    host.parse().ok().filter(|_| host.contains('.'))
}

#[cfg(test)]
mod tests {
    use wire::audit::{AuditEvent, TunnelEnd};

    use super::*;

    fn standing(is_transparent: bool, waiting: Vec<Waiting>) -> Standing {
        let listed = ["api.example.com".parse().unwrap()].into();
        Standing { listed, waiting, is_transparent, now: 70 }
    }

    fn decision(seconds: u64, host: &str, port: u16, reason: Reason) -> AuditRecord {
        let subject = Subject::new(host, port, reason);
        AuditRecord::new(seconds * 1000, 1, AuditEvent::Decision { subject, address: None })
    }

    #[test]
    fn the_report_sums_by_host_and_offers_only_lines_that_are_safe_and_needed() {
        let subject = Subject::new("api.example.com", 443, Reason::Listed);
        let close =
            AuditEvent::Close { subject, end: TunnelEnd::Closed, sent: 512, received: 1 << 20 };
        let records = vec![
            decision(1, "api.example.com", 443, Reason::NotListed),
            decision(2, "api.example.com", 443, Reason::Listed),
            decision(3, "api.example.com", 443, Reason::Listed),
            AuditRecord::new(4000, 1, close.clone()),
            AuditRecord::new(5000, 1, close),
            decision(6, "cdn.example.com", 443, Reason::NotListed),
            decision(7, "cdn.example.com", 0, Reason::DirectDns),
            decision(8, "web.example.com", 80, Reason::Port),
            decision(9, "probe.invalid", 443, Reason::NotListed),
            decision(9, "\x1b[2J;x.example", 0, Reason::DirectDns),
            AuditRecord::new(0, 7, AuditEvent::Dropped),
        ];
        let report = report(&"box".parse().unwrap(), records, &standing(false, Vec::new()));
        insta::assert_snapshot!(report, @r"
        HOST                 VERDICT  REASON              COUNT  SENT      RECEIVED  LAST SEEN
        \u{1b}[2J;x.example  denied   direct DNS look-up  1      -         -         1m 1s ago
        api.example.com      allowed  listed              2      1.00 KiB  2.00 MiB  1m 5s ago
        api.example.com      denied   not listed          1      -         -         1m 9s ago
        cdn.example.com      denied   direct DNS look-up  1      -         -         1m 3s ago
        cdn.example.com      denied   not listed          1      -         -         1m 4s ago
        probe.invalid        denied   not listed          1      -         -         1m 1s ago
        web.example.com:80   denied   not port 443        1      -         -         1m 2s ago

        7 more records were dropped to keep the audit bounded.

        A client that ignores the proxy must be pointed at HTTPS_PROXY, since `transparent` is off.

        To allow a host that you trust:
          manage allow box cdn.example.com
        ");
    }

    #[test]
    fn each_rule_has_its_row_and_what_waits_comes_first() {
        let request = |reason, rule: Option<&str>, method: Option<&str>| {
            let (rule, method) = (rule.map(Into::into), method.map(Into::into));
            let subject = Subject { rule, method, ..Subject::new("api.example.com", 443, reason) };
            AuditRecord::new(60_000, 2, AuditEvent::Decision { subject, address: None })
        };
        let records = vec![
            request(Reason::Rule, Some("GET /team/*"), None),
            request(Reason::Rule, Some("POST /v1"), None),
            request(Reason::NoRule, None, Some("PUT")),
            decision(65, "old.example.com", 0, Reason::DirectDns),
        ];
        let waiting = Waiting { host: "new.example.com".into(), since: 67_000, connections: 4 };
        let report = report(&"box".parse().unwrap(), records, &standing(true, vec![waiting]));
        insta::assert_snapshot!(report, @r"
        HOST             VERDICT  REASON                    COUNT  SENT  RECEIVED  LAST SEEN
        new.example.com  waiting  not listed, asked 3s ago  4      -     -         now
        api.example.com  allowed  rule GET /team/*          2      -     -         10s ago
        api.example.com  allowed  rule POST /v1             2      -     -         10s ago
        api.example.com  denied   no rule allows this PUT   2      -     -         10s ago
        old.example.com  denied   direct DNS look-up        1      -     -         5s ago

        The app was told why `rules` refused each request. No path is recorded.

        To allow a host that you trust:
          manage allow box new.example.com
          manage allow box old.example.com

        `manage revoke box HOST` refuses one that waits, and `manage egress box --follow` asks about each.
        ");
    }
}
