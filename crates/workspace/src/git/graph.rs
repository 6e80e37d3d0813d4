//! Questions about commits, which the host's git answers for both sides.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};

use super::host_git::HostGit;
use super::runner::{Git, as_text};

pub(crate) const SUBMODULE: &str = "160000";
/// How hard [`HostGit::has_changes_of`] looks.
const MAX_PATHS: usize = 200;
const MAX_CANDIDATES: &str = "--max-count=30";
/// Room for about two million ordinary paths. Tests reach it sooner.
const MAX_PATH_BYTES: usize = if cfg!(test) { 8 << 20 } else { 1 << 30 };

/// The files and links of one commit. A submodule is a repository of its own.
pub(crate) type Tree = HashMap<String, Blob>;

#[derive(PartialEq)]
pub(crate) struct Blob {
    pub(crate) mode: String,
    pub(crate) id: String,
}

impl HostGit {
    /// Whether `descendant` is `commit`, or has it in its history.
    pub(crate) async fn is_ancestor(&self, commit: &str, descendant: Option<&str>) -> Result<bool> {
        let Some(descendant) = descendant else { return Ok(false) };
        Ok(self.ask(&["merge-base", "--is-ancestor", commit, descendant]).await?.is_some())
    }

    pub(crate) async fn merge_base(
        &self,
        one: &str,
        other: Option<&str>,
    ) -> Result<Option<String>> {
        let Some(other) = other else { return Ok(None) };
        self.ask(&["merge-base", one, other]).await
    }

    pub(crate) async fn has(&self, object: &str) -> Result<bool> {
        Ok(self.ask(&["cat-file", "-e", object]).await?.is_some())
    }

    /// Each path begins with `prefix`.
    pub(crate) async fn tree(&self, commit: Option<&str>, prefix: &str) -> Result<Tree> {
        let Some(commit) = commit else { return Ok(Tree::new()) };
        let listed = self.text(&["ls-tree", "-rz", commit]).await?;
        let entries = listed.split('\0').filter_map(|entry| {
            let (about, path) = entry.split_once('\t')?;
            let (mode, id) = (about.split(' ').next()?, about.rsplit(' ').next()?);
            let blob = Blob { mode: mode.to_owned(), id: id.to_owned() };
            (mode != SUBMODULE).then(|| (format!("{prefix}{path}"), blob))
        });
        let tree: Tree = entries.collect();
        ensure_bounded(tree.keys())?;
        Ok(tree)
    }

    /// Runs `rev-list` on `tips`, which may be many.
    pub(crate) async fn walk(&self, tips: &[String], options: &[&str]) -> Result<Vec<String>> {
        let arguments = [&["rev-list", "--stdin"], options].concat();
        let input = String::from_iter(tips.iter().map(|tip| format!("{tip}\n")));
        let listed = as_text(&self.feed(&arguments, input.as_bytes()).await?);
        Ok(listed.lines().map(String::from).collect())
    }

    /// Whether `commit`'s work is in the history of `head` under other names, as after a squash, a
    /// rebase or a cherry-pick. It is, if merging it into one of those commits would change nothing.
    pub(crate) async fn has_changes_of(&self, commit: &str, head: Option<&str>) -> Result<bool> {
        let Some((base, head)) = self.merge_base(commit, head).await?.zip(head) else {
            return Ok(false);
        };
        let paths = self.text(&["diff-tree", "-r", "-z", "--name-only", &base, commit]).await?;
        let paths = Vec::from_iter(paths.split_terminator('\0').take(MAX_PATHS));
        if paths.is_empty() {
            return Ok(false);
        }
        let range = ["rev-list", MAX_CANDIDATES, head, "--not", commit, "--"];
        let candidates = self.text(&[&range[..], &paths].concat()).await?;
        for candidate in candidates.lines() {
            // Before 2.38 git lacks this, and the work then counts as not taken.
            let merged =
                self.attempt(&["merge-tree", "--write-tree", candidate, commit], b"").await?;
            let tree = self.resolve(&format!("{candidate}^{{tree}}")).await?;
            if merged.code == 0 && tree == Some(as_text(&merged.stdout)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the host's branch of this name, or its `HEAD` if it has none, was ever at `commit`.
    pub(crate) async fn was_at(&self, commit: &str, branch: Option<&str>) -> Result<bool> {
        let name = self.existing(branch).await?.unwrap_or("HEAD");
        let Some(now) = self.resolve(name).await? else { return Ok(false) };
        let earlier = self.text(&["rev-list", "--walk-reflogs", name, "--"]).await?;
        Ok(now == commit || earlier.lines().any(|it| it == commit))
    }

    /// `branch`, if the host has a ref of exactly this name.
    pub(crate) async fn existing<'a>(&self, branch: Option<&'a str>) -> Result<Option<&'a str>> {
        let Some(branch) = branch else { return Ok(None) };
        let found = self.attempt(&["show-ref", "--quiet", "--verify", "--", branch], b"").await?;
        Ok((found.code == 0).then_some(branch))
    }
}

/// Each folder on the way to a path is kept and judged too, and a tree's paths have any length.
pub(crate) fn ensure_bounded<'a>(paths: impl Iterator<Item = &'a String>) -> Result<()> {
    let bytes = paths.map(|it| it.len().saturating_mul(it.split('/').count()));
    ensure!(
        bytes.fold(0, usize::saturating_add) <= MAX_PATH_BYTES,
        "the commits' paths are too many or too long"
    );
    Ok(())
}

pub(crate) fn differing(one: &Tree, other: &Tree) -> BTreeSet<String> {
    let paths = one.keys().chain(other.keys());
    paths.filter(|path| one.get(*path) != other.get(*path)).cloned().collect()
}
