//! What did not come back, and so which of the host's files must stay.
//!
//! A move is a deletion and a new file. If only the deletion arrived, the content would be gone.

use std::collections::HashMap;

use super::baseline::{Baseline, Side};
use super::changes::Changes;
use super::listing::Stamp;
use super::step::Steps;

#[derive(Default)]
pub(super) struct Losses {
    /// The first path that was allowed back and did not arrive. It may hold anything, as an archive does.
    accident: Option<String>,
    /// Every path that stays behind.
    left: HashMap<Marks, String>,
}

/// A file's size and modification time, which a move keeps.
type Marks = (u64, i64);

impl Losses {
    pub(super) fn by_accident(&mut self, path: &str, stamp: Option<Stamp>) {
        self.accident.get_or_insert_with(|| path.to_owned());
        self.by_rule(path, stamp);
    }

    pub(super) fn by_rule(&mut self, path: &str, stamp: Option<Stamp>) {
        self.left.extend(marks(stamp).map(|marks| (marks, path.to_owned())));
    }

    /// Drops each step that would destroy a file which may have been moved to a path that stays behind.
    pub(super) fn hold_back(
        &mut self,
        steps: &mut Steps,
        baseline: &Baseline,
        changes: &mut Changes,
    ) {
        if self.accident.is_none() && self.left.is_empty() {
            return;
        }
        let mut sources: HashMap<Marks, Vec<String>> = HashMap::new();
        for path in steps.keys() {
            if let Some(was) = marks(baseline.stamp(Side::Sandbox, path)) {
                sources.entry(was).or_default().push(path.clone());
            }
        }
        let deleted = steps.iter().filter(|(_, step)| step.new.is_none());
        let deleted = deleted.map(|(path, _)| path.clone()).collect();
        // Paths to keep, each group with the path that stays behind. The last is dealt with first.
        let mut pending = Vec::from_iter(self.accident.clone().map(|heir| (deleted, heir)));
        let moved =
            self.left.iter().filter_map(|(it, heir)| Some((sources.remove(it)?, heir.clone())));
        pending.extend(moved);
        while let Some((paths, heir)) = pending.pop() {
            for (path, step) in paths.iter().filter_map(|path| steps.remove_entry(path)) {
                if let [Some(_), _] = step.leaves() {
                    changes.skip(&path, format!("kept as it was, since {heir} did not come back"));
                    changes.held_back.insert(path.clone());
                }
                // What was moved to this path now stays behind too.
                self.by_rule(&path, step.stamp);
                let moved = marks(step.stamp).and_then(|marks| sources.remove(&marks));
                pending.extend(moved.map(|paths| (paths, path)));
            }
        }
    }
}

/// An empty file has nothing to lose.
fn marks(stamp: Option<Stamp>) -> Option<Marks> {
    stamp.map(|Stamp(size, modified, _)| (size, modified)).filter(|(size, _)| *size > 0)
}
