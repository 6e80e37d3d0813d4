//! The changed lines of one file. A diff is given whole or not at all, so that none looks complete and is not.

use std::time::{Duration, Instant};

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::receive::diff::escaped;

const MAX_FILES: usize = 3000;
const MAX_BYTES: usize = 6 << 20;
/// Of the versions that are compared.
const MAX_READ: usize = 64 << 20;
const MAX_LINES_OF_A_FILE: usize = 10_000;
const CONTEXT: usize = 3;
/// After this time a diff is still correct, but may not be the shortest.
const PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE_FOR_ALL: Duration = Duration::from_secs(5);

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Diff {
    Lines {
        added: usize,
        removed: usize,
        hunks: Vec<Hunk>,
    },
    /// Or larger than text may be.
    Binary,
    TooLong,
    /// The host's version may hold a secret, or cannot be read.
    Withheld,
}

#[derive(Serialize)]
pub(crate) struct Hunk {
    /// Counted from 1.
    old_start: usize,
    new_start: usize,
    /// Each begins as in a unified diff.
    lines: Vec<String>,
}

/// What is left for one review.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    files: usize,
    bytes: usize,
    reading: usize,
    time: Duration,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { files: MAX_FILES, bytes: MAX_BYTES, reading: MAX_READ, time: PATIENCE_FOR_ALL }
    }

    /// Cuts the list to what may still be shown, and returns how many went. Half is kept for later lists.
    pub(crate) fn cut<T>(&mut self, files: &mut Vec<T>) -> usize {
        let more = files.split_off(files.len().min(self.files.div_ceil(2))).len();
        self.files -= files.len();
        more
    }

    /// Whether so many more bytes may be read.
    pub(crate) fn read(&mut self, bytes: usize) -> bool {
        self.reading.checked_sub(bytes).map(|left| self.reading = left).is_some()
    }

    /// `None` is a version that is not text.
    pub(crate) fn diff(&mut self, versions: [Option<&str>; 2]) -> Diff {
        let [Some(before), Some(after)] = versions.map(|it| it.map(escaped)) else {
            return Diff::Binary;
        };
        let began = Instant::now();
        let diff =
            TextDiff::configure().timeout(PATIENCE.min(self.time)).diff_lines(&before, &after);
        self.time = self.time.saturating_sub(began.elapsed());

        let (mut hunks, mut added, mut removed) = (Vec::new(), 0, 0);
        let (mut length, mut bytes) = (0, 0);
        for group in diff.grouped_ops(CONTEXT) {
            let mut lines = Vec::new();
            for change in group.iter().flat_map(|step| diff.iter_changes(step)) {
                added += usize::from(change.tag() == ChangeTag::Insert);
                removed += usize::from(change.tag() == ChangeTag::Delete);
                (length, bytes) = (length + 1, bytes + change.value().len());
                if length > MAX_LINES_OF_A_FILE || bytes > self.bytes {
                    return Diff::TooLong;
                }
                lines.push(format!("{}{}", change.tag(), change.value().trim_end_matches('\n')));
                lines.extend(change.missing_newline().then(|| "\\no line break at the end".into()));
            }
            let [old_start, new_start] =
                [group[0].old_range(), group[0].new_range()].map(|range| range.start + 1);
            hunks.push(Hunk { old_start, new_start, lines });
        }
        self.bytes -= bytes;
        Diff::Lines { added, removed, hunks }
    }
}
