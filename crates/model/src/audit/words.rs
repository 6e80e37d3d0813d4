//! Records in words.

use egress_policy::HTTPS_PORT;
use report::text::{self, BinaryBytes};
use wire::audit::{AuditEvent, AuditRecord, Reason, Subject, TunnelEnd, Verdict};

/// One record, for a stream of them.
pub fn line(record: &AuditRecord) -> String {
    let time = text::timestamp(record.time / 1000);
    let (what, about) = match &record.event {
        AuditEvent::Decision { subject, .. } => {
            (verdict(subject), format!("{}  {}", host(subject), why(subject)))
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

pub(super) fn host(subject: &Subject) -> String {
    match (subject.host.as_str(), subject.port) {
        ("", _) => "-".to_owned(),
        (host, 0 | HTTPS_PORT) => host.to_owned(),
        (host, port) => format!("{host}:{port}"),
    }
}

pub(super) fn verdict(subject: &Subject) -> &'static str {
    match subject.verdict {
        Verdict::Allowed => "allowed",
        Verdict::Denied => "denied",
        Verdict::Failed => "failed",
        Verdict::Asked => "asked",
    }
}

/// The reason, with the rule or the method that it is about.
pub(super) fn why(subject: &Subject) -> String {
    match (&subject.rule, &subject.method) {
        (Some(rule), _) => format!("rule {rule}"),
        (None, Some(method)) => format!("no rule allows this {method}"),
        (None, None) => reason(subject).to_owned(),
    }
}

pub(super) fn reason(subject: &Subject) -> &'static str {
    match subject.reason {
        Reason::Listed => "listed",
        Reason::Transparent => "listed, transparent",
        Reason::Intercepted => "listed, with keys or rules",
        Reason::Forward => "forward",
        Reason::NotListed => "not listed",
        Reason::Port => "not port 443",
        Reason::IpAddress => "an IP address",
        Reason::NotPublic => "resolves to a reserved address",
        Reason::ServerName => "another TLS server name, or none",
        Reason::NotTls => "no TLS",
        Reason::DirectDns => "direct DNS look-up",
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
        Reason::Rule => "a rule",
        Reason::NoRule => "no rule allows this method",
        Reason::Ambiguous => "a request that could get round a rule",
        Reason::Held => "not listed, held for an answer",
        Reason::Resolved => "direct DNS look-up, led to egress",
        Reason::Unanswered => "not listed, and no answer came",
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
