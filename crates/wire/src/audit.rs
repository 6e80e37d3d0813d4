//! The audit of `egress`: one JSON [`AuditRecord`] a line, on its stdout and in [`AUDIT_FILE`].
//!
//! Records add up. Where there is no room for each, like ones are merged into one with a larger
//! `count`, so a reader that sums them never has to know whether that happened.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// The latest. A record has the earliest version that can express it.
pub const VERSION: u32 = 2;
pub const AUDIT_FILE: &str = "/state/audit.jsonl";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    pub v: u32,
    /// Unix milliseconds; of the latest, if several were merged.
    pub time: u64,
    /// How many events this record stands for.
    pub count: u64,
    #[serde(flatten)]
    pub event: AuditEvent,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum AuditEvent {
    Decision {
        #[serde(flatten)]
        subject: Subject,
        /// The address that was dialled, or the one that spoiled the answer.
        #[serde(skip_serializing_if = "Option::is_none")]
        address: Option<Ipv4Addr>,
    },
    /// Follows every allowed tunnel. Earlier ones, with [`TunnelEnd::Open`] and a count of zero, may
    /// have carried part of its bytes.
    Close {
        #[serde(flatten)]
        subject: Subject,
        end: TunnelEnd,
        /// Bytes from the app.
        sent: u64,
        /// Bytes to the app.
        received: u64,
    },
    /// Records that were lost.
    Dropped,
}

/// What records must share to be merged.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    /// Empty if the request never got as far as naming one.
    pub host: String,
    /// Zero if there is none.
    pub port: u16,
    pub verdict: Verdict,
    pub reason: Reason,
    /// The rule that allowed a request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Of a request that no rule allows, if it is one that a rule can name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allowed,
    /// The policy or a bound said no.
    Denied,
    /// The policy said yes and the network did not.
    Failed,
    /// The host is not listed, and the operator may yet answer.
    Asked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Listed,
    Transparent,
    Intercepted,
    Forward,
    NotListed,
    Port,
    IpAddress,
    NotPublic,
    ServerName,
    NotTls,
    DirectDns,
    Method,
    BadRequest,
    TooLarge,
    TooSlow,
    TooMany,
    NotFromHost,
    Offline,
    OtherHost,
    PortHost,
    Unreadable,
    NoAddress,
    DnsFailed,
    Unreachable,
    ClientTls,
    OriginTls,
    Unrecorded,
    Rule,
    NoRule,
    Ambiguous,
    Held,
    Resolved,
    Unanswered,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunnelEnd {
    Closed,
    Broken,
    Idle,
    Revoked,
    Shutdown,
    /// Not yet ended.
    Open,
}

/// Merges like records. Only denials and questions hold names that the app chose, so only they are
/// bounded.
#[derive(Debug, Default)]
pub struct Totals {
    /// By subject, and by whether the record is a close.
    rows: BTreeMap<(Subject, bool), AuditRecord>,
    denials: usize,
    dropped: Option<AuditRecord>,
}

impl AuditRecord {
    pub fn new(time: u64, count: u64, event: AuditEvent) -> Self {
        let mut record = Self { v: 1, time, count, event };
        record.v = record.subject().map_or(1, |subject| subject.reason.version());
        record
    }

    pub fn subject(&self) -> Option<&Subject> {
        match &self.event {
            AuditEvent::Decision { subject, .. } | AuditEvent::Close { subject, .. } => {
                Some(subject)
            }
            AuditEvent::Dropped => None,
        }
    }

    fn absorb(&mut self, earlier: &Self) {
        self.time = self.time.max(earlier.time);
        self.count = self.count.saturating_add(earlier.count);
        if let AuditEvent::Close { sent, received, .. } = &mut self.event
            && let AuditEvent::Close { sent: more_sent, received: more_received, .. } =
                earlier.event
        {
            *sent = sent.saturating_add(more_sent);
            *received = received.saturating_add(more_received);
        }
    }
}

impl Subject {
    pub fn new(host: impl Into<String>, port: u16, reason: Reason) -> Self {
        Self {
            host: host.into(),
            port,
            verdict: reason.verdict(),
            reason,
            rule: None,
            method: None,
        }
    }

    /// Whether the host is a name that could exist, and the record is about that name. Reverse
    /// look-ups name no host.
    pub fn names_a_host(&self) -> bool {
        use Reason::*;
        !self.host.is_empty()
            && !matches!(
                self.reason,
                IpAddress | BadRequest | NotFromHost | Offline | PortHost | Unreadable
            )
            && !matches!(self.reason, NoRule | Ambiguous)
            && ![".invalid", ".arpa"].iter().any(|suffix| self.host.ends_with(suffix))
    }
}

impl Reason {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Listed | Self::Transparent | Self::Intercepted | Self::Forward | Self::Rule => {
                Verdict::Allowed
            }
            Self::Held | Self::Resolved => Verdict::Asked,
            Self::NoAddress
            | Self::DnsFailed
            | Self::Unreachable
            | Self::ClientTls
            | Self::OriginTls
            | Self::Unrecorded => Verdict::Failed,
            _ => Verdict::Denied,
        }
    }

    /// They are declared in the order of their versions.
    fn version(self) -> u32 {
        if self < Self::Rule { 1 } else { 2 }
    }
}

impl Totals {
    /// A denial that would need a row beyond `max_denials` is counted as dropped, so a flood of
    /// names cannot push out what came before it.
    pub fn add(&mut self, mut record: AuditRecord, max_denials: usize) {
        let Some(subject) = record.subject().cloned() else { return self.add_dropped(record) };
        let denied = matches!(subject.verdict, Verdict::Denied | Verdict::Asked);
        let key = (subject, matches!(record.event, AuditEvent::Close { .. }));
        match self.rows.get(&key) {
            Some(earlier) => record.absorb(earlier),
            None if denied && self.denials >= max_denials => return self.add_dropped(record),
            None => self.denials += usize::from(denied),
        }
        self.rows.insert(key, record);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.dropped.is_none()
    }

    pub fn into_records(self) -> impl Iterator<Item = AuditRecord> {
        self.rows.into_values().chain(self.dropped)
    }

    fn add_dropped(&mut self, record: AuditRecord) {
        let none = AuditRecord::new(0, 0, AuditEvent::Dropped);
        self.dropped.get_or_insert(none).absorb(&record);
    }
}
