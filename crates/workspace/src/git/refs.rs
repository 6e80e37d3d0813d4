//! Moves the host's refs, and never one that a working tree stands on.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::host_git::HostGit;
use super::runner::{Git, as_text};

/// Where git notes the branch that a rebase or a bisection will return to.
const SUSPENDED: [&str; 3] = ["rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"];

/// `None` stands for an absent ref. The undo store keeps these.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RefMove {
    pub(crate) name: String,
    pub(crate) old: Option<String>,
    pub(crate) new: Option<String>,
}

impl HostGit {
    /// The refs at or below these names, each with what it points at.
    pub(crate) async fn refs(&self, names: &[&str]) -> Result<BTreeMap<String, String>> {
        let format = ["for-each-ref", "--format=%(refname) %(objectname)"];
        let listed = self.text(&[&format[..], names].concat()).await?;
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(name, id)| (name.to_owned(), id.to_owned())).collect())
    }

    /// Makes all of the moves, or none if some ref is no longer at its `old`.
    pub(crate) async fn move_refs(&self, moves: &[RefMove], why: &str) -> Result<()> {
        let command = |RefMove { name, old, new }: &RefMove| match (old, new) {
            (Some(old), Some(new)) => format!("update {name}\0{new}\0{old}\0"),
            (None, Some(new)) => format!("create {name}\0{new}\0"),
            (Some(old), None) => format!("delete {name}\0{old}\0"),
            (None, None) => String::new(),
        };
        let commands = String::from_iter(moves.iter().map(command));
        let arguments = ["update-ref", "--no-deref", "-m", why, "-z", "--stdin"];
        self.feed(&arguments, commands.as_bytes()).await?;
        self.hand_over(&["logs", "packed-refs", "refs", "reftable"])
    }

    pub(crate) async fn is_checked_out(&self, branch: &str) -> Result<bool> {
        let linked = fs::read_dir(self.shared.join("worktrees")).into_iter().flatten().flatten();
        let folders = Vec::from_iter(linked.map(|it| it.path()).chain([self.shared.clone()]));
        for folder in folders {
            let mut names = Vec::from_iter(SUSPENDED.map(|file| super::read(&folder.join(file))));
            names.push(Some(self.branch_of(&folder).await?));
            if names.iter().flatten().any(|it| short_name(&as_text(it)) == short_name(branch)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// A ref as people type it.
pub(crate) fn short_name(name: &str) -> &str {
    let prefixes = ["refs/heads/", "refs/remotes/", "refs/"];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}
