//! The changed lines of one file. A diff is given whole or not at all, so that none looks complete and is not.

use std::time::{Duration, Instant};

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

const MAX_FILES: usize = 3000;
const MAX_BYTES: usize = 8 << 20;
/// What a line costs beside its text.
const LINE_BYTES: usize = 32;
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
    /// Each begins as in a unified diff. Control characters are as they are: the page must spell them
    /// out in a way that no source text has.
    lines: Vec<String>,
}

/// What is left for one review.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    files: usize,
    bytes: usize,
    time: Duration,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { files: MAX_FILES, bytes: MAX_BYTES, time: PATIENCE_FOR_ALL }
    }

    /// Cuts the list to what may still be shown, and returns how many went. Half is kept for later lists.
    pub(crate) fn cut<T>(&mut self, files: &mut Vec<T>) -> usize {
        let more = files.split_off(files.len().min(self.files.div_ceil(2))).len();
        self.files -= files.len();
        more
    }

    /// Whether there is no time for another diff.
    pub(crate) fn is_spent(&self) -> bool {
        self.time.is_zero()
    }

    /// `None` is a version that is not text.
    pub(crate) fn diff(&mut self, versions: [Option<&str>; 2]) -> Diff {
        let [Some(before), Some(after)] = versions else { return Diff::Binary };
        if self.is_spent() {
            return Diff::TooLong;
        }
        let began = Instant::now();
        let diff = self.lines([before, after].map(|it| Vec::from_iter(it.split_inclusive('\n'))));
        self.time = self.time.saturating_sub(began.elapsed());
        diff
    }

    fn lines(&mut self, [before, after]: [Vec<&str>; 2]) -> Diff {
        let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&before, &after);
        let (mut hunks, mut added, mut removed) = (Vec::new(), 0, 0);
        let (mut length, mut bytes) = (0, 0);
        for group in diff.grouped_ops(CONTEXT) {
            let mut lines = Vec::new();
            for change in group.iter().flat_map(|step| diff.iter_changes(step)) {
                let (tag, line) = (change.tag(), change.value());
                added += usize::from(tag == ChangeTag::Insert);
                removed += usize::from(tag == ChangeTag::Delete);
                (length, bytes) = (length + 1, bytes + line.len() + LINE_BYTES);
                if length > MAX_LINES_OF_A_FILE || bytes > self.bytes {
                    return Diff::TooLong;
                }
                lines.push(format!("{tag}{}", line.trim_end_matches('\n')));
                lines.extend((!line.ends_with('\n')).then(|| "\\no line break at the end".into()));
            }
            let [old_start, new_start] =
                [group[0].old_range(), group[0].new_range()].map(|range| range.start + 1);
            hunks.push(Hunk { old_start, new_start, lines });
        }
        self.bytes -= bytes;
        Diff::Lines { added, removed, hunks }
    }
}
