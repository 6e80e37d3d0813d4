//! Reads the audit that `egress` keeps. Its host names come from the app.

mod report;

use anyhow::Result;
use bollard::query_parameters::LogsOptions;
use futures_util::TryStreamExt;
use serde::de::IgnoredAny;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use wire::audit::{Event, Record, VERSION};

pub(crate) use self::report::{line, reason, report};
use crate::engine::Engine;
use crate::versioned;

/// The records of a stored audit. Its last line may still be on its way, and is then left out.
pub(crate) fn parse(text: &[u8]) -> Result<Vec<Record>> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.filter(|line| line.ends_with(b"\n")).map(parse_line).collect()
}

/// Passes on each record that this `egress` has made or will make, until it ends.
pub(crate) async fn follow(
    engine: &Engine,
    egress: &str,
    mut each: impl FnMut(&Record) -> Result<()>,
) -> Result<()> {
    let options = LogsOptions { follow: true, stdout: true, ..LogsOptions::default() };
    let chunks = engine.bulk().logs(egress, Some(options)).map_ok(|chunk| chunk.into_bytes());
    let mut lines = StreamReader::new(chunks.map_err(std::io::Error::other)).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        each(&parse_line(&line)?)?;
    }
    Ok(())
}

/// A line that a kill tore counts as one record dropped.
fn parse_line(line: &[u8]) -> Result<Record> {
    if serde_json::from_slice::<IgnoredAny>(line).is_err() {
        return Ok(Record::new(0, 1, Event::Dropped));
    }
    let record: Record = versioned::parse("the audit", VERSION.into(), line)?;
    // An imported audit may hold any number, and a later one cannot be printed.
    Ok(Record { time: record.time.min(wire::deadline::LATEST * 1000), ..record })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_is_counted_an_unfinished_one_left_out_and_a_newer_one_refused() {
        let records = parse(b"{\"v\":1,\"ti\n{\"v\":1,\"time\":5,").unwrap();
        assert_eq!(records, [Record::new(0, 1, Event::Dropped)]);
        assert!(parse(b"{\"v\":2}\n").unwrap_err().to_string().contains("version 2"));
    }

    #[test]
    fn a_whole_record_is_never_passed_off_as_dropped_and_any_time_is_printed() {
        assert!(parse(b"{\"v\":1,\"time\":5,\"count\":1,\"event\":\"new\"}\n").is_err());
        let late = serde_json::to_vec(&Record::new(u64::MAX, 1, Event::Dropped)).unwrap();
        assert!(line(&parse_line(&late).unwrap()).starts_with("9999-12-31"));
    }
}
