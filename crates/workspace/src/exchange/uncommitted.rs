//! Which of a repository's files a `pull` leaves to its commits, holds, or takes back.

use std::collections::HashSet;

use anyhow::Result;

use super::flags::unignoring;
use super::landing::Landing;
use super::memory::{ExchangeMemory, PulledFile};
use super::places::Sides;
use super::survey::{IN_THE_MIDDLE, Survey};
use crate::git::runner::Git;
use crate::host_side::GitShare;
use crate::receive::step::{Committed, Withdrawal};
use crate::tree::baseline::Content;
use crate::tree::listing::{TreeListing, is_within, parents};
use crate::tree::selection::Selection;

const ON_TOP: &str = "edited on top of commits that you have yet to take, so it comes after those";
const STASHED: &str = "your edit is only stashed in the sandbox";

/// What a pull does with the files of one repository, beside what it does with any file.
pub(super) struct Uncommitted {
    stashed: HashSet<String>,
    pub(super) withdrawals: Vec<Withdrawal>,
    /// The host's uncommitted files that stay, and that a merge would have to overwrite.
    pub(super) in_the_way: Vec<String>,
}

impl Uncommitted {
    pub(super) async fn plan(
        (survey, sides): (&Survey, &Sides),
        landing: &Landing,
        memory: &ExchangeMemory,
        selection: &Selection,
    ) -> Result<Self> {
        let (stashed, withdrawals, in_the_way) = Default::default();
        let mut this = Self { stashed, withdrawals, in_the_way };
        for stash in &landing.stashes {
            this.stashed.extend(stashed_paths(survey, stash).await?);
        }
        for path in &landing.unmerged {
            if survey.is_clean_on_host(path, sides) {
                continue;
            }
            let withdrawal = match memory.pulled.get(path).filter(|_| selection.covers(path)) {
                Some(pulled) => withdrawal((survey, sides), path, pulled).await?,
                None => None,
            };
            match withdrawal {
                Some(withdrawal) => this.withdrawals.push(withdrawal),
                None => this.in_the_way.push(path.clone()),
            }
        }
        this.keep_ignore_rules(sides)?;
        let folders = emptied_folders(&this.withdrawals, &sides.scan.listing);
        this.withdrawals.extend(folders);
        Ok(this)
    }

    pub(super) fn divide(
        &self,
        (survey, sides): (&Survey, &Sides),
        landing: &Landing,
        selection: &Selection,
        share: &mut GitShare,
    ) {
        for path in survey.differing.iter().filter(|it| survey.is_clean_inside(it, sides)) {
            share.leave_alone(path, &sides.sandbox);
        }
        // The commits may also have put a folder where a file is now, or the reverse.
        let folders: HashSet<_> = landing.unmerged.iter().flat_map(|it| parents(it)).collect();
        let is_on_top = |path: &str| {
            parents(path).chain([path]).any(|part| landing.unmerged.contains(part))
                || folders.contains(path)
        };
        let edited = sides.touched_in(&survey.place.folder);
        let is_edited =
            |it: &str| sides.sandbox.is_folder(it) || !survey.is_clean_inside(it, sides);
        let edited = edited.filter(|it| is_on_top(it) && is_edited(it));
        let stashed = self.stashed.iter().filter(|path| {
            survey.is_clean_inside(path, sides) && !survey.is_clean_on_host(path, sides)
        });
        let unfinished = sides.touched_in(&survey.place.folder).filter(|_| survey.is_unfinished);
        let waiting = (edited.map(|it| (it, ON_TOP)))
            .chain(stashed.map(|it| (it, STASHED)))
            .chain(unfinished.map(|it| (it, IN_THE_MIDDLE)));
        let unnamed = waiting.filter(|(path, _)| !selection.names(path, path));
        share.waiting.extend(unnamed.map(|(path, why)| (path.clone(), why)));
    }

    /// The user may have come to rely on a pulled `.gitignore`, and a push would send what it hid.
    fn keep_ignore_rules(&mut self, sides: &Sides) -> Result<()> {
        if self.withdrawals.is_empty() {
            return Ok(());
        }
        let files = self.withdrawals.iter().map(|it| match &it.committed {
            Committed::File { bytes, .. } => (it.path.as_str(), &bytes[..]),
            Committed::Nothing | Committed::Folder => (it.path.as_str(), &[][..]),
        });
        let needed = unignoring(files, sides)?;
        let kept = self.withdrawals.extract_if(.., |it| needed.contains(&it.path));
        self.in_the_way.extend(kept.map(|it| it.path));
        Ok(())
    }
}

/// An earlier pull brought the file uncommitted, and the sandbox has since committed it. The host's
/// copy goes back to its `HEAD`, unless the user has had a hand in it: git would not merge over it.
async fn withdrawal(
    (survey, sides): (&Survey, &Sides),
    path: &str,
    pulled: &PulledFile,
) -> Result<Option<Withdrawal>> {
    if survey.host.status.staged.contains_key(path)
        || sides.on_host(path).as_ref() != Some(&pulled.content)
    {
        return Ok(None);
    }
    let (committed, content) = match survey.host.tree.get(path) {
        Some(blob) => {
            let inside = path.strip_prefix(&survey.place.prefix()).unwrap_or(path);
            let arguments = ["cat-file", "--filters", &format!("--path={inside}"), &blob.id];
            let mode = if blob.mode == "100755" { 0o755 } else { 0o644 };
            // One that is too large to read stays as it is.
            let Ok(bytes) = survey.git.feed(&arguments, b"").await else { return Ok(None) };
            let content = Content::of_file(&bytes[..], mode)?;
            (Committed::File { bytes, mode }, Some(content))
        }
        None if pulled.replaced.contains(&Some(Content::Folder))
            && survey.host.tree.keys().any(|it| is_within(it, path)) =>
        {
            (Committed::Folder, Some(Content::Folder))
        }
        None => (Committed::Nothing, None),
    };
    // Otherwise the pull replaced an edit of the user's, or a filter makes the file from the blob.
    let was_there = pulled.replaced.contains(&content);
    let old = pulled.content.clone().zip(sides.scan.listing.stamp(path));
    Ok(was_there.then(|| Withdrawal { path: path.to_owned(), old, committed }))
}

/// Where a file takes a folder's place again, the folders in that must go too.
fn emptied_folders(withdrawals: &[Withdrawal], host: &TreeListing) -> Vec<Withdrawal> {
    let replaced = withdrawals.iter().filter(|it| host.is_folder(&it.path));
    let below = replaced.flat_map(|outer| {
        host.iter().filter(move |(path, _)| *path != outer.path && is_within(path, &outer.path))
    });
    let emptied = below.filter(|(path, _)| host.is_folder(path)).map(|(path, node)| Withdrawal {
        path: path.to_owned(),
        old: Some((Content::Folder, node.stamp)),
        committed: Committed::Nothing,
    });
    emptied.collect()
}

/// A stash's third parent has the untracked files.
async fn stashed_paths(survey: &Survey, stash: &str) -> Result<Vec<String>> {
    let (git, prefix) = (&survey.git, survey.place.prefix());
    let Some(base) = git.resolve(&format!("{stash}^")).await? else { return Ok(Vec::new()) };
    let tracked = git.text(&["diff-tree", "-r", "-z", "--name-only", &base, stash]).await?;
    let untracked = git.resolve(&format!("{stash}^3")).await?;
    let untracked = git.tree(untracked.as_deref(), &prefix).await?.into_keys();
    let tracked = tracked.split_terminator('\0').map(|path| format!("{prefix}{path}"));
    Ok(tracked.chain(untracked).collect())
}
