//! The audit of builds in words.

use std::collections::BTreeMap;

use report::text::{self, BinaryBytes};
use wire::audit::{AuditEvent, AuditRecord, Reason, Subject, Verdict};

use super::words;

/// One row for each host, port and outcome.
pub fn table(records: &[AuditRecord]) -> String {
    let (mut rows, mut dropped) = (BTreeMap::<_, [u64; 3]>::new(), 0_u64);
    for record in records {
        let (subject, amounts) = match &record.event {
            AuditEvent::Decision { subject, .. } => (subject, [record.count, 0, 0]),
            AuditEvent::Close { subject, sent, received, .. } => (subject, [0, *sent, *received]),
            _ => {
                dropped = dropped.saturating_add(record.count);
                continue;
            }
        };
        let sums = rows.entry(subject).or_default().iter_mut();
        sums.zip(amounts).for_each(|(sum, amount)| *sum = sum.saturating_add(amount));
    }
    let header = ["HOST", "OUTCOME", "COUNT", "SENT", "RECEIVED"].map(String::from);
    let rows = rows.into_iter().map(|(subject, [count, sent, received])| {
        let [sent, received] = [sent, received].map(|bytes| BinaryBytes(bytes).to_string());
        let host = format!("{}:{}", subject.host, subject.port);
        [host, outcome(subject), count.to_string(), sent, received]
    });
    let table = text::table([header].into_iter().chain(rows));
    if dropped == 0 { table } else { format!("{table}\nand {dropped} more refusals") }
}

fn outcome(subject: &Subject) -> String {
    let why = match subject.reason {
        Reason::NotListed => "not under `build.egress`",
        Reason::Port => "not port 80 or 443",
        Reason::NotPublic => "a private address, or the host's",
        Reason::Method => "HTTPS without CONNECT",
        _ => words::reason(subject),
    };
    match subject.verdict {
        Verdict::Allowed => "reached".to_owned(),
        Verdict::Denied | Verdict::Asked => format!("refused: {why}"),
        Verdict::Failed => format!("failed: {why}"),
    }
}
