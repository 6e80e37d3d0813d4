//! How one repository stands on both sides. Nothing here changes either.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use session::Session;

use super::inside::{SandboxGit, Tip};
use super::memory::RepositoryMemory;
use super::places::{Place, Sides};
use super::transport;
use crate::git::graph::{Tree, differing};
use crate::git::host_git::HostGit;
use crate::git::runner::{Git, Head, Status};
use crate::send::outgoing::CLOCK_TICK;
use crate::tree::baseline::{Baseline, TransferSide};
use crate::tree::listing::{TreeListing, is_within};

/// What git keeps while it is in the middle of something, and the working tree is not to be trusted.
const UNFINISHED: [&str; 6] =
    ["rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG"];
const REBASED: [&str; 2] = ["rebase-merge/orig-head", "rebase-apply/orig-head"];
pub(super) const IN_THE_MIDDLE: &str = "git is in the middle of a rebase, a merge or the like";
const ATTEMPTS: usize = 3;

pub(super) struct Survey {
    pub(super) place: Place,
    /// It has the sandbox's commits too.
    pub(super) git: HostGit,
    pub(super) inside: SandboxGit,
    pub(super) host: Checkout,
    pub(super) sandbox: Checkout,
    /// The sandbox's `HEAD`, or during a rebase the branch as it was.
    pub(super) tip: Option<String>,
    pub(super) other_tips: Vec<Tip>,
    /// The paths in which the two `HEAD`s differ.
    pub(super) differing: BTreeSet<String>,
    pub(super) is_unfinished: bool,
}

pub(super) struct Checkout {
    pub(super) head: Head,
    pub(super) tree: Tree,
    pub(super) status: Status,
}

impl Survey {
    pub(super) async fn of(place: Place, sides: &Sides, session: Session) -> Result<Self> {
        let git = HostGit::open(&place.repository, &sides.scan.root)?;
        let (inside, prefix) = (SandboxGit::new(session, &place), place.prefix());
        // A write is then either seen by git, or changes the stamp that was listed.
        tokio::time::sleep(CLOCK_TICK).await;
        let (host, sandbox) = tokio::try_join!(state(&git, &prefix), state(&inside, &prefix))?;
        let has = |name: &str| {
            let path = place.git_file(name);
            sides.sandbox.get(&path).is_some() && sides.touched.contains(&path)
        };
        let is_unfinished = UNFINISHED.into_iter().any(has);
        let tip = match REBASED.into_iter().find(|file| has(file)) {
            Some(file) => Some(inside.commit_in(file).await?),
            None => sandbox.0.commit.clone(),
        };
        let other_tips = inside.tips().await?;

        let heads = Vec::from_iter(tip.iter().chain(&sandbox.0.commit).cloned());
        let all = [heads.clone(), other_tips.iter().map(|it| it.commit.clone()).collect()];
        transport::fetch(&git, &inside, &all.concat()).await?;
        for head in &heads {
            ensure!(git.text(&["cat-file", "-t", head]).await? == "commit", "HEAD is no commit");
        }
        let host = Checkout::of(host, &git, &prefix).await?;
        let sandbox = Checkout::of(sandbox, &git, &prefix).await?;
        let differing = differing(&host.tree, &sandbox.tree);
        Ok(Self { place, git, inside, host, sandbox, tip, other_tips, differing, is_unfinished })
    }

    pub(super) fn host_commit(&self) -> Option<&str> {
        self.host.head.commit.as_deref()
    }

    pub(super) fn is_unfinished_on_host(&self, sides: &Sides) -> bool {
        UNFINISHED.iter().any(|name| sides.scan.listing.get(&self.place.git_file(name)).is_some())
    }

    pub(super) fn is_clean_on_host(&self, path: &str, sides: &Sides) -> bool {
        self.host.is_clean(path, &sides.scan.listing)
    }

    pub(super) fn is_clean_inside(&self, path: &str, sides: &Sides) -> bool {
        self.sandbox.is_clean(path, &sides.sandbox)
    }

    /// The commits that the sandbox made, and that no branch of the user's has. The others came
    /// with the repository, also those that the user has since rebased away.
    pub(super) async fn own_commits(&self, name: &str) -> Result<HashSet<String>> {
        let others = self.other_tips.iter().map(|it| &it.commit);
        let tips = Vec::from_iter(others.chain(&self.tip).cloned());
        let new = self.git.walk(&tips, &["--not", "--all", "--reflog"]).await?;
        let pulled = format!("--glob=refs/paddock/{name}/*");
        let pulled = [&pulled, "--not", "--exclude=paddock/*", "--branches", "--remotes", "--tags"];
        let head = Vec::from_iter(self.host_commit().map(|it| format!("^{it}")));
        let pulled = self.git.walk(&head, &pulled).await?;
        Ok(new.into_iter().chain(pulled).collect())
    }

    /// The newest pulled commit of the sandbox's branch that the host has taken under another name.
    pub(super) async fn taken(&self, landed: &[String]) -> Result<Option<String>> {
        let (git, head) = (&self.git, self.host_commit());
        for commit in landed {
            if !git.has(commit).await? || !git.is_ancestor(commit, self.tip.as_deref()).await? {
                continue;
            }
            if git.is_ancestor(commit, head).await? {
                break;
            }
            if git.has_changes_of(commit, head).await? {
                return Ok(Some(commit.clone()));
            }
        }
        Ok(None)
    }

    /// Those of the differing paths that `side` has changed since the commit `base`.
    pub(super) async fn changed_since(
        &self,
        base: Option<&str>,
        side: &Checkout,
    ) -> Result<BTreeSet<String>> {
        let base = self.git.tree(base, &self.place.prefix()).await?;
        let is_changed = |path: &&String| base.get(*path) != side.tree.get(*path);
        Ok(self.differing.iter().filter(is_changed).cloned().collect())
    }

    /// Where a merge has made the `HEAD`s agree again, the committed version becomes the baseline.
    ///
    /// Returns the paths at which only the sandbox still has that version. Its content is not known
    /// here, so their baseline stays out of date.
    pub(super) fn catch_up(
        &self,
        sides: &Sides,
        mounts: &[String],
        baseline: &mut Baseline,
        memory: &mut RepositoryMemory,
    ) -> Vec<String> {
        let mut edited_on_host = Vec::new();
        if self.is_unfinished {
            return edited_on_host;
        }
        memory.apart.retain(|path| {
            let is_masked = || sides.guard.concealed(&sides.folder, path).is_some();
            let is_mounted = mounts.iter().any(|mount| is_within(path, mount));
            if self.differing.contains(path) || !sides.travels(path) || is_mounted || is_masked() {
                return false;
            }
            let is_clean_inside = self.is_clean_inside(path, sides);
            if !self.is_clean_on_host(path, sides) {
                edited_on_host.extend(is_clean_inside.then(|| path.clone()));
                return is_clean_inside || sides.touched.contains(path);
            }
            let Some(content) = sides.on_host(path) else { return true };
            baseline.agree(path, content);
            if is_clean_inside {
                baseline.mark_seen(TransferSide::Sandbox, path, sides.sandbox.stamp(path));
            }
            false
        });
        memory.apart.extend(self.differing.iter().cloned());
        edited_on_host
    }
}

impl Checkout {
    async fn of((head, status): (Head, Status), git: &HostGit, prefix: &str) -> Result<Self> {
        Ok(Self { tree: git.tree(head.commit.as_deref(), prefix).await?, head, status })
    }

    /// Whether the working tree has what `HEAD` has there, which may be no file.
    fn is_clean(&self, path: &str, files: &TreeListing) -> bool {
        let has_no_file = files.get(path).is_none() || files.is_folder(path);
        !self.status.changed.contains(path)
            && files.hiding(path).is_none()
            && has_no_file != self.tree.contains_key(path)
    }
}

/// A status holds only for the `HEAD` that it was taken on.
async fn state(git: &impl Git, prefix: &str) -> Result<(Head, Status)> {
    let mut head = git.head().await?;
    for _ in 0..ATTEMPTS {
        let status = git.status(prefix).await?;
        if std::mem::replace(&mut head, git.head().await?) == head {
            return Ok((head, status));
        }
    }
    bail!("HEAD keeps moving; try again")
}
