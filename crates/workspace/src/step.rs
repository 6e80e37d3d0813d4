//! One change to make at one path of the host.

use std::collections::BTreeMap;

use super::baseline::Content;
use super::changes::Changes;
use super::listing::Stamp;

pub(super) type Steps = BTreeMap<String, Step>;

pub(super) struct Step {
    /// What the host has, which is the baseline's version.
    pub(super) old: Option<(Content, Stamp)>,
    pub(super) new: Option<Content>,
    /// The mode and the stamp that `new` has in the sandbox.
    pub(super) mode: u32,
    pub(super) stamp: Option<Stamp>,
    /// The time that it gets on the host.
    pub(super) modified: i64,
}

impl Step {
    /// The old and the new content, each unless it is a folder.
    pub(super) fn leaves(&self) -> [Option<&Content>; 2] {
        let old = self.old.as_ref().map(|(content, _)| content);
        [old, self.new.as_ref()].map(|content| content.filter(|it| **it != Content::Folder))
    }

    pub(super) fn report(&self, path: &str, changes: &mut Changes) {
        let list = match self.leaves() {
            [None, None] => return,
            [None, Some(_)] => &mut changes.created,
            [Some(_), Some(_)] => &mut changes.changed,
            [Some(_), None] => &mut changes.deleted,
        };
        list.insert(path.to_owned());
    }
}
