//! The report of what came back from a sandbox, and what did not.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::ui;

/// Paths are relative to the workspace. Folders are listed only where they are a problem.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Changes {
    pub(crate) created: BTreeSet<String>,
    pub(crate) changed: BTreeSet<String>,
    pub(crate) deleted: BTreeSet<String>,
    /// Changed on both sides. The host's version stays.
    pub(crate) conflicts: BTreeSet<String>,
    pub(crate) skipped: BTreeSet<Skipped>,
    /// How many of the skipped paths were allowed back, but did not arrive.
    #[serde(skip)]
    failures: usize,
    /// Those of the skipped paths that stay as they were, lest a move lose them.
    #[serde(skip)]
    pub(super) held_back: BTreeSet<String>,
    #[serde(skip)]
    first_failure: Option<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Skipped {
    pub(crate) path: String,
    pub(crate) reason: String,
}

impl Changes {
    /// Tells the user on stderr, briefly, as it follows a command's own output.
    pub(crate) fn note(&self) {
        const SHOWN: usize = 40;
        let lines = self.lines();
        for line in lines.iter().take(SHOWN) {
            ui::note(format!("workspace: {line}"));
        }
        if lines.len() > SHOWN {
            ui::note(format!("workspace: and {} more; --json lists them all", lines.len() - SHOWN));
        }
    }

    /// A printable line for each path, the problems first.
    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = self.problems();
        for (verb, paths) in
            [("created", &self.created), ("changed", &self.changed), ("deleted", &self.deleted)]
        {
            lines.extend(paths.iter().map(|path| ui::printable(&format!("{verb} {path}"))));
        }
        lines
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        let conflicts = self.conflicts.iter();
        let conflicts = conflicts.map(|path| format!("conflict {path} (also changed on the host)"));
        let skipped = self.skipped.iter().map(|it| format!("skipped {} ({})", it.path, it.reason));
        conflicts.chain(skipped).map(|line| ui::printable(&line)).collect()
    }

    /// Keeps the first `most` paths of each list, and returns how many were dropped.
    pub(crate) fn shorten(&mut self, most: usize) -> usize {
        fn cut<T: Ord>(list: &mut BTreeSet<T>, most: usize) -> usize {
            (most..list.len()).filter_map(|_| list.pop_last()).count()
        }
        let lists = [&mut self.created, &mut self.changed, &mut self.deleted, &mut self.conflicts];
        lists.map(|list| cut(list, most)).iter().sum::<usize>() + cut(&mut self.skipped, most)
    }

    /// Whether all came back that may.
    pub(crate) fn is_complete(&self) -> bool {
        self.failures == 0 && self.conflicts.is_empty() && self.held_back.is_empty()
    }

    /// For a container that goes away, and its work with it.
    pub(crate) fn ensure_applied(&self) -> Result<()> {
        let Some(first) = &self.first_failure else { return Ok(()) };
        let (count, first) = (self.failures, ui::printable(first));
        bail!("{count} of the changes could not be applied to the workspace, such as {first}")
    }

    pub(super) fn refused_by_host(&mut self, path: &str, error: &std::io::Error) {
        self.fail(path, &format!("cannot be changed on the host: {error}"));
    }

    pub(super) fn fail(&mut self, path: &str, reason: &str) {
        self.failures += 1;
        self.first_failure.get_or_insert_with(|| format!("{path} ({reason})"));
        self.skip(path, reason);
    }

    pub(super) fn skip(&mut self, path: &str, reason: impl ToString) {
        self.skipped.insert(Skipped { path: path.to_owned(), reason: reason.to_string() });
    }
}
