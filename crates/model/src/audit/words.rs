//! The audit in words.

use std::collections::{BTreeMap, BTreeSet};

use egress_policy::{HTTPS_PORT, Hostname};
use report::text::{self, BinaryBytes};
use wire::audit::{AuditEvent, AuditRecord, Reason, Subject, Totals, TunnelEnd, Verdict};

use crate::spec::InstanceName;

const MAX_ALLOW_LINES: usize = 20;

#[derive(Default)]
struct Row {
    count: u64,
    sent: u64,
    received: u64,
    /// Unix milliseconds.
    last_seen: u64,
}

/// A table by host and what to do about its denials. `now` is in Unix seconds.
pub fn report(
    name: &InstanceName,
    records: Vec<AuditRecord>,
    listed: &BTreeSet<Hostname>,
    now: u64,
) -> String {
    let (rows, dropped) = sum(records);
    let mut parts = vec![table(&rows, now)];
    if dropped > 0 {
        parts.push(format!("{dropped} more records were dropped to keep the audit bounded."));
    }
    let mut newest_first: Vec<_> = rows.iter().filter(|(it, _)| it.names_a_host()).collect();
    newest_first.sort_by_key(|(_, row)| std::cmp::Reverse(row.last_seen));
    let subjects: Vec<_> = newest_first.into_iter().map(|(subject, _)| subject).collect();
    if subjects.iter().any(|subject| subject.reason == Reason::DirectDns) {
        parts.push(
            "A client that ignores the proxy must be pointed at HTTPS_PROXY, or be given \
             `transparent: true` in sandbox.yaml."
                .to_owned(),
        );
    }
    parts.extend(allow_lines(name, &subjects, listed));
    parts.join("\n\n")
}

/// One record, for a stream of them.
pub fn line(record: &AuditRecord) -> String {
    let time = text::timestamp(record.time / 1000);
    let (what, about) = match &record.event {
        AuditEvent::Decision { subject, .. } => {
            (verdict(subject), format!("{}  {}", host(subject), reason(subject)))
        }
        AuditEvent::Close { subject, end, sent, received } => {
            let (host, sent, received) =
                (host(subject), BinaryBytes(*sent), BinaryBytes(*received));
            (ending(*end), format!("{host}  sent {sent}, received {received}"))
        }
        AuditEvent::Dropped => ("dropped", "a record".to_owned()),
    };
    let times = if record.count > 1 { format!(" ({} times)", record.count) } else { String::new() };
    text::printable(&format!("{time}  {what:7}  {about}{times}"))
}

/// Also returns how many records were dropped.
fn sum(records: Vec<AuditRecord>) -> (BTreeMap<Subject, Row>, u64) {
    let mut totals = Totals::default();
    records.into_iter().for_each(|record| totals.add(record, usize::MAX));
    let (mut rows, mut dropped) = (BTreeMap::<_, Row>::new(), 0);
    for record in totals.into_records() {
        let Some(subject) = record.subject() else {
            dropped = record.count;
            continue;
        };
        let row = rows.entry(subject.clone()).or_default();
        row.last_seen = row.last_seen.max(record.time);
        match record.event {
            AuditEvent::Close { sent, received, .. } => (row.sent, row.received) = (sent, received),
            _ => row.count = record.count,
        }
    }
    (rows, dropped)
}

fn table(rows: &BTreeMap<Subject, Row>, now: u64) -> String {
    let header = ["HOST", "VERDICT", "REASON", "COUNT", "SENT", "RECEIVED", "LAST SEEN"];
    let cells = rows.iter().map(|(subject, row)| {
        let bytes = |count| match subject.verdict {
            Verdict::Allowed => BinaryBytes(count).to_string(),
            _ => "-".to_owned(),
        };
        [
            host(subject),
            verdict(subject).to_owned(),
            reason(subject).to_owned(),
            row.count.to_string(),
            bytes(row.sent),
            bytes(row.received),
            format!("{} ago", text::duration(now.saturating_sub(row.last_seen / 1000))),
        ]
    });
    text::table([header.map(String::from)].into_iter().chain(cells))
}

/// Only a [`Hostname`] goes into a line that will be pasted into a shell.
fn allow_lines(
    name: &InstanceName,
    subjects: &[&Subject],
    listed: &BTreeSet<Hostname>,
) -> Option<String> {
    let mut seen = listed.clone();
    let lines: String = subjects
        .iter()
        .filter(|subject| matches!(subject.reason, Reason::NotListed | Reason::DirectDns))
        .filter_map(|subject| subject.host.parse::<Hostname>().ok())
        .filter(|host| host.as_str().contains('.') && seen.insert(host.clone()))
        .take(MAX_ALLOW_LINES)
        .map(|host| format!("\n  manage allow {name} {host}"))
        .collect();
    (!lines.is_empty()).then(|| format!("To allow a host that you trust:{lines}"))
}

fn host(subject: &Subject) -> String {
    match (subject.host.as_str(), subject.port) {
        ("", _) => "-".to_owned(),
        (host, 0 | HTTPS_PORT) => host.to_owned(),
        (host, port) => format!("{host}:{port}"),
    }
}

fn verdict(subject: &Subject) -> &'static str {
    match subject.verdict {
        Verdict::Allowed => "allowed",
        Verdict::Denied => "denied",
        Verdict::Failed => "failed",
    }
}

pub(super) fn reason(subject: &Subject) -> &'static str {
    match subject.reason {
        Reason::Listed => "listed",
        Reason::Transparent => "listed, transparent",
        Reason::Intercepted => "listed, keys filled in",
        Reason::Forward => "forward",
        Reason::NotListed => "not listed",
        Reason::Port => "not port 443",
        Reason::IpAddress => "an IP address",
        Reason::NotPublic => "resolves to a reserved address",
        Reason::ServerName => "another TLS server name, or none",
        Reason::NotTls => "no TLS",
        Reason::DirectDns => "direct DNS: client ignores the proxy",
        Reason::Method => "plain HTTP, not CONNECT",
        Reason::BadRequest => "bad request",
        Reason::TooLarge => "request too large",
        Reason::TooSlow => "request too slow",
        Reason::TooMany => "too many connections",
        Reason::NotFromHost => "published port, not through the host",
        Reason::Offline => "a service on internal networks alone",
        Reason::OtherHost => "Host header names another host",
        Reason::PortHost => "published port, Host not in port_hosts",
        Reason::Unreadable => "the answer cannot be searched for keys",
        Reason::NoAddress => "no IPv4 address",
        Reason::DnsFailed => "DNS look-up failed",
        Reason::Unreachable => "unreachable",
        Reason::ClientTls => "the app refused the instance's CA",
        Reason::OriginTls => "TLS with the host failed",
        Reason::Unrecorded => "the audit could not be written: disk full",
    }
}

fn ending(end: TunnelEnd) -> &'static str {
    match end {
        TunnelEnd::Closed => "closed",
        TunnelEnd::Broken => "broken",
        TunnelEnd::Idle => "idle",
        TunnelEnd::Revoked => "revoked",
        TunnelEnd::Shutdown => "stopped",
        TunnelEnd::Open => "open",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let listed = ["api.example.com".parse().unwrap()].into();
        insta::assert_snapshot!(report(&"box".parse().unwrap(), records, &listed, 70), @r"
        HOST                 VERDICT  REASON                                COUNT  SENT      RECEIVED  LAST SEEN
        \u{1b}[2J;x.example  denied   direct DNS: client ignores the proxy  1      -         -         1m 1s ago
        api.example.com      allowed  listed                                2      1.00 KiB  2.00 MiB  1m 5s ago
        api.example.com      denied   not listed                            1      -         -         1m 9s ago
        cdn.example.com      denied   direct DNS: client ignores the proxy  1      -         -         1m 3s ago
        cdn.example.com      denied   not listed                            1      -         -         1m 4s ago
        probe.invalid        denied   not listed                            1      -         -         1m 1s ago
        web.example.com:80   denied   not port 443                          1      -         -         1m 2s ago

        7 more records were dropped to keep the audit bounded.

        A client that ignores the proxy must be pointed at HTTPS_PROXY, or be given `transparent: true` in sandbox.yaml.

        To allow a host that you trust:
          manage allow box cdn.example.com
        ");
    }
}
