//! The part of a transfer that git carries, and that the files therefore leave alone.

use std::collections::{HashMap, HashSet};

use crate::receive::step::Withdrawal;
use crate::store::MovedRef;
use crate::tree::listing::{TreeListing, parents};

#[derive(Default)]
pub(crate) struct GitShare {
    /// The paths that do not travel as files.
    pub(crate) left_alone: HashSet<String>,
    /// Those that are held until git has done its part, each with the reason.
    pub(crate) waiting: HashMap<String, &'static str>,
    /// The `.git` folders whose files stay as the sandbox has them.
    pub(crate) own_repositories: HashSet<String>,
    pub(crate) withdrawals: Vec<Withdrawal>,
    /// For the undo store.
    pub(crate) moved_refs: Vec<MovedRef>,
}

impl GitShare {
    /// A folder comes and goes with its files. One that is needed is made on the way to them.
    pub(crate) fn leave_alone(&mut self, path: &str, sender: &TreeListing) {
        let folders = parents(path).filter(|it| sender.get(it).is_none() || sender.is_folder(it));
        self.left_alone.extend(folders.chain([path]).map(String::from));
    }
}
