//! What did not come back, and so which of the host's files must stay.
//!
//! A move is a deletion and a new file. If only the deletion arrived, the content would be gone.

use std::collections::HashMap;

use super::listing::Stamp;

#[derive(Default)]
pub(super) struct Losses {
    /// The first path that was allowed back and did not arrive. It may hold anything, as an archive does.
    accident: Option<String>,
    /// Every path that stays behind, by its size and modification time, which a move keeps.
    left: HashMap<(u64, i64), String>,
}

impl Losses {
    pub(super) fn by_accident(&mut self, path: &str, stamp: Option<Stamp>) {
        self.accident.get_or_insert_with(|| path.to_owned());
        self.by_rule(path, stamp);
    }

    pub(super) fn by_rule(&mut self, path: &str, stamp: Option<Stamp>) {
        let file = stamp.filter(|Stamp(size, ..)| *size > 0);
        self.left.extend(file.map(|Stamp(size, modified, _)| ((size, modified), path.to_owned())));
    }

    /// The path that may hold all that is left of a file, which had the stamp `was` in the sandbox.
    pub(super) fn heir(&self, was: Option<Stamp>, is_deleted: bool) -> Option<&str> {
        let moved = was.and_then(|Stamp(size, modified, _)| self.left.get(&(size, modified)));
        moved.or(self.accident.as_ref().filter(|_| is_deleted)).map(String::as_str)
    }
}
