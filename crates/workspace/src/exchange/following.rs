//! Whether the sandbox's branch follows the host's `HEAD`, and how it is moved.
//!
//! git inside moves only the branch and the index. The files go in as any others do, since a
//! checkout would write a tracked login unmasked.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::places::Sides;
use super::survey::{IN_THE_MIDDLE, Survey};
use super::transport::FROM_HOST;
use crate::branches::{SentCommits, abbreviated, git_command};
use crate::git::refs::short_name;
use crate::git::runner::Git;
use crate::mirror::Mirror;

pub(super) enum Course {
    /// The sandbox has all of the host's commits.
    Nothing,
    Follow,
    /// With the reason, and the words of the git command that takes the commits.
    Stay(String, String),
}

impl Survey {
    /// The first path at which following would overwrite or mix up the sandbox's uncommitted work.
    pub(super) async fn overlap(&self, sides: &Sides, mirror: &Mirror) -> Result<Option<String>> {
        for path in &self.differing {
            if self.is_clean_inside(path, sides) {
                continue;
            }
            let (is_edited, is_on_both) = {
                let baseline = &mirror.host().baseline;
                let is_edited = sides.travels(path) && sides.has_sandbox_changed(path, baseline);
                (is_edited, is_edited && sides.has_host_changed(path, baseline))
            };
            let staged = self.sandbox.status.staged.get(path);
            let at_stake = staged.filter(|it| is_edited || !it.is_in_working_tree);
            let is_only_staged = match at_stake.and_then(|it| it.blob.as_deref()) {
                Some(blob) => !self.git.has(blob).await?,
                None => false,
            };
            if is_on_both || is_only_staged {
                return Ok(Some(path.clone()));
            }
        }
        Ok(None)
    }

    pub(super) async fn course(
        &self,
        sides: &Sides,
        overlap: Option<&str>,
        name: &str,
        landed: &[String],
    ) -> Result<Course> {
        ensure!(!self.is_unfinished_on_host(sides), "{IN_THE_MIDDLE} on the host");
        let (git, tip) = (&self.git, self.tip.as_deref());
        let Some(head) = self.host_commit().filter(|it| Some(*it) != tip) else {
            return Ok(Course::Nothing);
        };
        let branch = self.sandbox.head.branch.as_deref();
        let is_same_branch = branch == self.host.head.branch.as_deref();
        let mut taken = None;
        let mut has_nothing_more = true;
        if let Some(tip) = tip
            && !git.is_ancestor(tip, Some(head)).await?
        {
            let is_rewritten = is_same_branch
                && git.was_at(tip, branch).await?
                && !self.own_commits(name).await?.contains(tip);
            if !is_rewritten && git.is_ancestor(head, Some(tip)).await? {
                return Ok(Course::Nothing);
            }
            taken = self.taken(landed).await?;
            has_nothing_more = is_rewritten || taken.as_deref() == Some(tip);
        }
        let has_switched = sides.touched.contains(&self.place.git_file("HEAD"));
        let is_elsewhere = !is_same_branch
            && has_switched
            && (branch.is_none() || git.existing(branch).await?.is_some());
        let reason = if self.is_unfinished {
            format!("{IN_THE_MIDDLE} there")
        } else if !has_nothing_more {
            "both sides have commits".to_owned()
        } else if is_elsewhere {
            "another branch or commit is checked out there".to_owned()
        } else if let Some(path) = overlap {
            format!("{path} has changes there that must first be committed or stashed")
        } else if sides.sandbox.get(&self.place.git_file("index.lock")).is_some() {
            format!("{} exists there", self.place.git_file("index.lock"))
        } else {
            return Ok(Course::Follow);
        };
        let words = match taken {
            Some(taken) => {
                format!("rebase --onto {} {}", short_name(FROM_HOST), abbreviated(&taken))
            }
            None => format!("merge {}", short_name(FROM_HOST)),
        };
        Ok(Course::Stay(reason, words))
    }

    /// The paths that the host's commits change, and the sandbox's lack.
    pub(super) async fn unsent(&self) -> Result<BTreeSet<String>> {
        let Some(head) = self.host_commit() else { return Ok(BTreeSet::new()) };
        let base = self.git.merge_base(head, self.tip.as_deref()).await?;
        self.changed_since(base.as_deref(), &self.host).await
    }

    /// `None` if both sides are at one commit.
    pub(super) async fn sent_commits(&self, course: &Course) -> Result<Option<SentCommits>> {
        let Some(head) = self.host_commit().filter(|it| Some(*it) != self.tip.as_deref()) else {
            return Ok(None);
        };
        let repository = self.place.folder.clone();
        let (reason, command) = match course {
            Course::Nothing => return Ok(None),
            Course::Follow => (None, None),
            Course::Stay(why, words) => (Some(why.clone()), Some(git_command(&repository, words))),
        };
        let known = Vec::from_iter(self.tip.iter().map(|tip| format!("^{tip}")));
        let count = self.git.walk(&known, &[head]).await?.len();
        let (tip, followed) = (head.to_owned(), reason.is_none());
        Ok(Some(SentCommits { repository, tip, count, followed, reason, command, earlier: None }))
    }

    /// Moves the index and the branch to `head`, whose files have gone in. Returns the ref that keeps
    /// the former tip, if that needs one.
    pub(super) async fn follow(&self, head: &str) -> Result<Option<String>> {
        let (inside, prefix) = (&self.inside, self.place.prefix());
        let mut keeper = None;
        if let Some(tip) = &self.tip
            && !self.git.is_ancestor(tip, Some(head)).await?
        {
            let name = format!("refs/earlier/{}", abbreviated(tip));
            inside.text(&["update-ref", &name, tip]).await?;
            keeper = Some(short_name(&name).to_owned());
        }
        // git refuses to merge over what is staged. None of this is the only copy.
        let mut entries = String::new();
        for path in self.differing.iter().filter(|it| self.sandbox.status.staged.contains_key(*it))
        {
            let blob = self.host.tree.get(path);
            let (mode, id) = blob.map_or(("0", head), |it| (it.mode.as_str(), it.id.as_str()));
            entries += &format!("{mode} {id}\t{}\0", path.strip_prefix(&prefix).unwrap_or(path));
        }
        inside.feed(&["update-index", "-z", "--index-info"], entries.as_bytes()).await?;
        let empty = self.git.text(&["hash-object", "-t", "tree", "--stdin"]).await?;
        let tip = self.tip.as_deref();
        inside.text(&["read-tree", "-m", "-i", tip.unwrap_or(&empty), head]).await?;
        inside.text(&["update-ref", "-m", "manage push", "HEAD", head, tip.unwrap_or("")]).await?;
        // It fails for each file that has changes.
        inside.attempt(&["update-index", "-q", "--refresh"], b"").await?;
        Ok(keeper)
    }
}
