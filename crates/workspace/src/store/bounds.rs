//! How much the undo store keeps, and for how long. A record's name says all that this needs.

use std::fmt;

const MAX_AGE: i64 = 30 * 24 * 3600 * 1_000_000_000;
const MAX_TOTAL: u64 = 6 << 30;
/// The most of the host's files that one transfer replaces or deletes.
pub(crate) const MAX_SAVED: u64 = 3 << 30;
/// What a file or a folder takes on a disk at least.
const BLOCK: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    /// In Unix nanoseconds.
    pub time: i64,
    bytes: u64,
}

impl RecordId {
    pub(super) fn new(time: i64, sizes: impl Iterator<Item = u64>) -> Self {
        Self { time, bytes: sizes.fold(2 * BLOCK, |sum, size| sum + size + BLOCK) }
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let (time, bytes) = name.split_once('-')?;
        Some(Self { time: time.parse().ok()?, bytes: bytes.parse().ok()? })
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.time, self.bytes)
    }
}

/// The records that must go before `new` is made. Size counts as much as age, or a sandbox could
/// flush out somebody's only copy of a source file by rewriting a large one a few times.
pub(super) fn excess(records: &[RecordId], new: RecordId) -> Vec<RecordId> {
    let age = |id: &RecordId| new.time.saturating_sub(id.time).max(0);
    let (mut going, mut staying): (Vec<RecordId>, Vec<RecordId>) =
        records.iter().partition(|id| age(id) > MAX_AGE);
    staying.sort_by_key(|id| age(id) as u128 * u128::from(id.bytes));
    // The newest always stays: a transfer makes up to two records, and this may be its first.
    let newest = staying.iter().max().copied();
    let mut total = new.bytes.saturating_add(newest.map_or(0, |id| id.bytes));
    going.extend(staying.into_iter().filter(|id| Some(*id) != newest).filter(|id| {
        let is_too_much = total.saturating_add(id.bytes) > MAX_TOTAL;
        total += if is_too_much { 0 } else { id.bytes };
        is_too_much
    }));
    going
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 2 * MAX_AGE;

    fn made(seconds_ago: i64, bytes: u64) -> RecordId {
        RecordId { time: NOW - seconds_ago * 1_000_000_000, bytes }
    }

    #[test]
    fn what_is_older_than_thirty_days_goes() {
        let records = [made(31 * 86_400, 1), made(29 * 86_400, 1)];
        assert_eq!(excess(&records, made(0, 1)), [records[0]]);
    }

    #[test]
    fn large_new_records_push_out_each_other_and_not_a_small_old_one() {
        let records = [made(86_400, 50_000), made(20, 3 << 30), made(10, 2 << 30)];
        assert_eq!(excess(&records, made(0, 1 << 20)), []);
        assert_eq!(excess(&records, made(0, 2 << 30)), [records[1]]);
    }
}
