//! Reads the audit that `egress` keeps. Its host names come from the app.

mod builds;
mod chart;
mod summary;
mod sums;
mod traffic;
mod words;

use anyhow::Result;
use serde::de::IgnoredAny;
use wire::audit::{AuditEvent, AuditRecord, VERSION};

pub use self::builds::table as build_table;
pub use self::chart::Chart;
pub use self::summary::{Standing, report};
pub use self::traffic::{HostLists, Traffic};
pub use self::words::line;
use crate::versioned;

/// The records of a stored audit. Its last line may still be on its way, and is then left out.
pub fn parse(text: &[u8]) -> Result<Vec<AuditRecord>> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.filter(|line| line.ends_with(b"\n")).map(parse_line).collect()
}

/// A line that a kill tore counts as one record dropped.
pub fn parse_line(line: &[u8]) -> Result<AuditRecord> {
    let record = match versioned::parse("the audit", VERSION.into(), line) {
        Err(_) if serde_json::from_slice::<IgnoredAny>(line).is_err() => {
            AuditRecord::new(0, 1, AuditEvent::Dropped)
        }
        parsed => parsed?,
    };
    // An imported audit may hold any number, and a later one cannot be printed.
    Ok(AuditRecord { time: record.time.min(wire::deadline::LATEST * 1000), ..record })
}

#[cfg(test)]
mod tests {
    use wire::audit::{Reason, Subject};

    use super::*;

    #[test]
    fn a_torn_line_is_counted_an_unfinished_one_left_out_and_a_newer_one_refused() {
        let records = parse(b"{\"v\":1,\"ti\n{\"v\":1,\"time\":5,").unwrap();
        assert_eq!(records, [AuditRecord::new(0, 1, AuditEvent::Dropped)]);
        assert!(parse(b"{\"v\":3}\n").unwrap_err().to_string().contains("version 3"));
    }

    #[test]
    fn version_1_still_opens_and_is_written_wherever_it_suffices() {
        let stored = include_str!("../../../manage/tests/formats/audit-v1.jsonl");
        for (record, line) in parse(stored.as_bytes()).unwrap().into_iter().zip(stored.lines()) {
            let again = AuditRecord::new(record.time, record.count, record.event);
            assert_eq!(serde_json::to_string(&again).unwrap(), line);
        }
        let subject = Subject::new("a.example.com", 443, Reason::NoRule);
        assert_eq!(AuditRecord::new(0, 1, AuditEvent::Decision { subject, address: None }).v, 2);
    }

    #[test]
    fn a_whole_record_is_never_passed_off_as_dropped_and_any_time_is_printed() {
        assert!(parse(b"{\"v\":1,\"time\":5,\"count\":1,\"event\":\"new\"}\n").is_err());
        let late = serde_json::to_vec(&AuditRecord::new(u64::MAX, 1, AuditEvent::Dropped)).unwrap();
        assert!(line(&parse_line(&late).unwrap()).starts_with("9999-12-31"));
    }
}
