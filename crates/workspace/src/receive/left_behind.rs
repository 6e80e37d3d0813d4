//! What did not come back, and so which of the host's files must stay.
//!
//! A move is a deletion and a new file. If only the deletion arrived, the content would be gone.

use std::collections::HashMap;

use super::step::ApplySteps;
use crate::changes::Changes;
use crate::tree::baseline::{Baseline, TransferSide};
use crate::tree::listing::Stamp;

#[derive(Default)]
pub(crate) struct LeftBehind {
    /// The first path that was allowed back but failed. Any deleted file may have gone into it, as
    /// into an archive, so nothing is deleted after that.
    first_failure: Option<String>,
    /// Every path that stays behind.
    left: HashMap<Marks, String>,
}

/// A file's size and modification time, which a move keeps.
type Marks = (u64, i64);

impl LeftBehind {
    pub(crate) fn add_failed(&mut self, path: &str, stamp: Option<Stamp>) {
        self.first_failure.get_or_insert_with(|| path.to_owned());
        self.add_refused(path, stamp);
    }

    pub(crate) fn add_refused(&mut self, path: &str, stamp: Option<Stamp>) {
        self.left.extend(marks(stamp).map(|marks| (marks, path.to_owned())));
    }

    /// Drops each step that would destroy a file which may have been moved to a path that stays behind.
    pub(crate) fn hold_back(
        &mut self,
        steps: &mut ApplySteps,
        baseline: &Baseline,
        changes: &mut Changes,
    ) {
        if self.first_failure.is_none() && self.left.is_empty() {
            return;
        }
        let mut sources: HashMap<Marks, Vec<String>> = HashMap::new();
        for path in steps.keys() {
            if let Some(was) = marks(baseline.stamp(TransferSide::Sandbox, path)) {
                sources.entry(was).or_default().push(path.clone());
            }
        }
        let deleted = steps.iter().filter(|(_, step)| step.new.is_none());
        let deleted = deleted.map(|(path, _)| path.clone()).collect();
        // Paths to keep, each group with the path that stays behind. The last is dealt with first.
        let mut pending =
            Vec::from_iter(self.first_failure.clone().map(|destination| (deleted, destination)));
        let moved = self
            .left
            .iter()
            .filter_map(|(it, destination)| Some((sources.remove(it)?, destination.clone())));
        pending.extend(moved);
        while let Some((paths, destination)) = pending.pop() {
            for (path, step) in paths.iter().filter_map(|path| steps.remove_entry(path)) {
                if let [Some(_), _] = step.files_or_links() {
                    changes.skip(
                        &path,
                        format!("kept as it was, since {destination} did not come back"),
                    );
                    changes.held_back.insert(path.clone());
                }
                // What was moved to this path now stays behind too.
                self.add_refused(&path, step.stamp);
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
