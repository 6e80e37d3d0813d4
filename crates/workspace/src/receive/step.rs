//! One change to make at one path of the host.

use std::collections::BTreeMap;

use crate::changes::Changes;
use crate::tree::baseline::Content;
use crate::tree::listing::Stamp;

pub(crate) type ApplySteps = BTreeMap<String, ApplyStep>;

pub(crate) struct ApplyStep {
    /// What the host has, which is the baseline's version.
    pub(crate) old: Option<(Content, Stamp)>,
    pub(crate) new: Option<Content>,
    /// The mode and the stamp that `new` has in the sandbox.
    pub(crate) mode: u32,
    pub(crate) stamp: Option<Stamp>,
    /// The time that it gets on the host.
    pub(crate) modified: i64,
}

impl ApplyStep {
    /// The old and the new content, each unless it is a folder.
    pub(crate) fn files_or_links(&self) -> [Option<&Content>; 2] {
        let old = self.old.as_ref().map(|(content, _)| content);
        [old, self.new.as_ref()].map(|content| content.filter(|it| **it != Content::Folder))
    }

    pub(crate) fn report(&self, path: &str, changes: &mut Changes) {
        let list = match self.files_or_links() {
            [None, None] => return,
            [None, Some(_)] => &mut changes.created,
            [Some(_), Some(_)] => &mut changes.changed,
            [Some(_), None] => &mut changes.deleted,
        };
        list.insert(path.to_owned());
    }
}
