//! The audit, added up by subject.

use std::collections::BTreeMap;

use wire::audit::{AuditEvent, AuditRecord, Subject};

#[derive(Default)]
pub(super) struct Sums {
    pub(super) rows: BTreeMap<Subject, Row>,
    pub(super) dropped: u64,
}

#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub(super) struct Row {
    pub(super) count: u64,
    pub(super) sent: u64,
    pub(super) received: u64,
    /// Unix milliseconds.
    pub(super) last_seen: u64,
}

impl Sums {
    pub(super) fn add(&mut self, record: AuditRecord) {
        let row = Row::of(&record);
        match record.event {
            AuditEvent::Decision { subject, .. } | AuditEvent::Close { subject, .. } => {
                self.rows.entry(subject).or_default().add(row);
            }
            AuditEvent::Dropped => self.dropped = self.dropped.saturating_add(record.count),
        }
    }
}

impl Row {
    /// A tunnel is counted at its decision, and its bytes at its close.
    pub(super) fn of(record: &AuditRecord) -> Self {
        let seen = Self { last_seen: record.time, ..Self::default() };
        match record.event {
            AuditEvent::Close { sent, received, .. } => Self { sent, received, ..seen },
            _ => Self { count: record.count, ..seen },
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.sent = self.sent.saturating_add(other.sent);
        self.received = self.received.saturating_add(other.received);
        self.last_seen = self.last_seen.max(other.last_seen);
    }
}
