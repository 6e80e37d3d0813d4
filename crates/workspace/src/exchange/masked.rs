//! A tracked file that went in masked, or not at all, looks changed to git inside, and the next
//! `git commit -a` would commit that. So git there is told not to look at it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::Exchange;
use super::inside::SandboxGit;
use super::places::Sides;
use crate::git::Repository;
use crate::git::runner::{Git, NoGit};
use crate::host_side::HostSide;
use crate::mirror;

impl Exchange<'_> {
    /// For after each transfer inward, which may have replaced the index.
    pub(super) async fn hide_masked_from_git(&mut self) -> Result<()> {
        let mut paths = self.mirror.blocking(|host| Ok(tracked_and_skipped(host))).await?;
        paths.extend(self.memory.masked.iter().cloned());
        if paths.is_empty() {
            return Ok(());
        }
        let sandbox = Arc::new(mirror::list(self.session).await?);
        let sides = self.mirror.blocking(|host| Sides::of(host, sandbox)).await?;
        let (masked, plain): (BTreeSet<_>, BTreeSet<_>) = paths.into_iter().partition(|path| {
            let guard = &sides.guard;
            guard.keeps_out(path).is_some() || guard.concealed(&sides.folder, path).is_some()
        });
        let unmasked = &plain & &self.memory.masked;
        self.memory.masked.extend(masked.iter().cloned());
        for place in sides.places() {
            for (paths, flag) in [(&masked, "--skip-worktree"), (&unmasked, "--no-skip-worktree")] {
                let prefix = place.prefix();
                let paths = Vec::from_iter(paths.iter().filter_map(|it| it.strip_prefix(&prefix)));
                if paths.is_empty() {
                    continue;
                }
                let git = SandboxGit::new(self.git.get().await?, &place);
                let entries =
                    match git.feed(&[&["ls-files", "-z", "--"], &paths[..]].concat(), b"").await {
                        Err(why) if why.is::<NoGit>() => return Ok(()),
                        entries => entries?,
                    };
                git.feed(&["update-index", flag, "-z", "--stdin"], &entries).await?;
            }
        }
        self.memory.masked = masked;
        Ok(())
    }
}

/// Those of the paths that this transfer has not sent as they are.
fn tracked_and_skipped(host: &HostSide) -> BTreeSet<String> {
    let mut indexes = HashMap::new();
    let is_tracked = |path: &String| {
        let real = host.root.join(path);
        let mut folders = real.ancestors().skip(1).take_while(|it| it.starts_with(&host.root));
        let Some(top) = folders.find(|it| it.join(".git").exists()) else { return false };
        let index = indexes
            .entry(top.to_owned())
            .or_insert_with(|| Repository::at(top).map(|it| it.read_index()).unwrap_or_default());
        real.strip_prefix(top).is_ok_and(|it| index.tracks(&it.to_string_lossy()))
    };
    host.notes.skipped.iter().map(|it| it.path.clone()).filter(is_tracked).collect()
}
