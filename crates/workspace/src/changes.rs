//! The report of what came back from a sandbox, and what did not.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use report::{events, text};
use serde::Serialize;

use crate::branches::Branch;

const IGNORED: &str = "ignored, so left behind; `include` names exceptions";
const MASKED: &str = "only its logins, which are taken out of this copy";
/// How many paths of one kind a person is shown.
const SHOWN: usize = 40;

/// Paths are relative to the workspace. Folders are listed only where they are a problem.
#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub created: BTreeSet<String>,
    pub changed: BTreeSet<String>,
    pub deleted: BTreeSet<String>,
    /// Changed on both sides. The host's version stays.
    pub conflicts: BTreeSet<String>,
    /// Whatever else stayed where it was.
    pub skipped: BTreeSet<SkippedPath>,
    /// Those of the skipped paths that wait to be pulled by name.
    pub held: BTreeSet<String>,
    /// The refs that have moved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<Branch>,
    /// Pulled earlier as files, and taken back now that a branch has them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub withdrawn: BTreeSet<String>,
    /// Where the undo store has each version that did not arrive.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub saved: BTreeMap<String, String>,
    /// Those of the skipped paths that were allowed back but did not arrive, each with the cause.
    #[serde(skip)]
    pub(crate) failures: BTreeMap<String, String>,
    /// Those of the skipped paths that were not deleted or replaced, because they may have been
    /// moved to a path that did not come back.
    #[serde(skip)]
    pub(crate) held_back: BTreeSet<String>,
    /// The git folders that have gained objects.
    #[serde(skip)]
    pub(crate) committed: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SkippedPath {
    pub path: String,
    pub reason: String,
    #[serde(skip)]
    kind: SkipKind,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SkipKind {
    Ignored,
    Masked,
    Other,
}

impl Changes {
    /// Tells the user on stderr, briefly, as it follows a command's own output.
    pub fn note(&self) {
        let lines = [self.refused(), self.applied(), self.ignored(), self.whereabouts()];
        for lines in lines.iter().filter(|lines| !lines.is_empty()) {
            lines.iter().take(SHOWN).for_each(|line| events::note(format!("workspace: {line}")));
            if let more @ 1.. = lines.len().saturating_sub(SHOWN) {
                events::note(format!("workspace: and {more} more; --json lists them all"));
            }
        }
    }

    /// Printable lines that name every path, the problems first.
    pub fn lines(&self) -> Vec<String> {
        [self.refused(), self.commits(), self.applied(), self.ignored()].concat()
    }

    pub fn problems(&self) -> Vec<String> {
        [self.refused(), self.ignored(), self.whereabouts()].concat()
    }

    pub fn commits(&self) -> Vec<String> {
        self.branches.iter().flat_map(Branch::lines).collect()
    }

    pub fn whereabouts(&self) -> Vec<String> {
        let saved = self.saved.iter().map(|(path, file)| format!("saved {path} as {file}"));
        saved.map(|line| text::printable(&line)).collect()
    }

    /// Keeps the first `most` paths of each list, and returns how many were dropped.
    pub fn shorten(&mut self, most: usize) -> usize {
        fn cut<T: Ord>(list: &mut BTreeSet<T>, most: usize) -> usize {
            (most..list.len()).filter_map(|_| list.pop_last()).count()
        }
        cut(&mut self.held, most);
        self.saved = std::mem::take(&mut self.saved).into_iter().take(most).collect();
        let lists = [&mut self.created, &mut self.changed, &mut self.deleted, &mut self.conflicts];
        lists.map(|list| cut(list, most)).iter().sum::<usize>() + cut(&mut self.skipped, most)
    }

    /// Whether all came back that may.
    pub fn is_complete(&self) -> bool {
        self.unapplied().next().is_none()
    }

    /// Fails unless it [is complete](Self::is_complete).
    pub fn ensure_applied(&self) -> Result<()> {
        let Some((path, why)) = self.unapplied().next() else { return Ok(()) };
        let count = self.unapplied().map(|(path, _)| path).collect::<BTreeSet<_>>().len();
        let saved =
            self.saved.get(path).map(|it| format!("; the sandbox's version is saved as {it}"));
        let first = text::printable(&format!("{path} ({why}){}", saved.unwrap_or_default()));
        bail!("{count} of the changes could not be applied to the workspace, such as {first}")
    }

    pub(crate) fn refused_by_host(&mut self, path: &str, error: &std::io::Error) {
        self.fail(path, &format!("cannot be changed on the host: {error}"));
    }

    pub(crate) fn fail(&mut self, path: &str, reason: &str) {
        self.failures.insert(path.to_owned(), reason.to_owned());
        self.skip(path, reason);
    }

    pub(crate) fn hold(&mut self, path: &str, reason: &str) {
        self.held.insert(path.to_owned());
        self.skip(path, reason);
    }

    pub(crate) fn mask(&mut self, path: &str) {
        self.skip_as(SkipKind::Masked, path, MASKED);
    }

    pub(crate) fn has_masked(&self) -> bool {
        self.skipped.iter().any(|it| it.kind == SkipKind::Masked)
    }

    pub(crate) fn ignore(&mut self, path: &str) {
        self.skip_as(SkipKind::Ignored, path, IGNORED);
    }

    pub(crate) fn skip(&mut self, path: &str, reason: impl ToString) {
        self.skip_as(SkipKind::Other, path, reason);
    }

    fn skip_as(&mut self, kind: SkipKind, path: &str, reason: impl ToString) {
        self.skipped.insert(SkippedPath {
            path: path.to_owned(),
            reason: reason.to_string(),
            kind,
        });
    }

    fn unapplied(&self) -> impl Iterator<Item = (&String, &str)> {
        let failures = self.failures.iter().map(|(path, why)| (path, why.as_str()));
        let conflicts =
            self.conflicts.iter().map(|it| (it, "a conflict: also changed on the host"));
        failures.chain(conflicts).chain(self.held_back.iter().map(|it| (it, "kept as it was")))
    }

    fn refused(&self) -> Vec<String> {
        let conflicts = self.conflicts.iter();
        let conflicts = conflicts.map(|path| format!("conflict {path} (also changed on the host)"));
        conflicts.map(|line| text::printable(&line)).chain(self.skips()).collect()
    }

    pub(crate) fn skips(&self) -> Vec<String> {
        let skipped = self.skipped.iter().filter(|it| it.kind != SkipKind::Ignored).map(|it| {
            let verb = if self.held.contains(&it.path) { "held" } else { "skipped" };
            format!("{verb} {} ({})", it.path, it.reason)
        });
        skipped.map(|line| text::printable(&line)).collect()
    }

    pub(crate) fn applied(&self) -> Vec<String> {
        let lists =
            [("created", &self.created), ("changed", &self.changed), ("deleted", &self.deleted)];
        let lines =
            lists.map(|(verb, paths)| paths.iter().map(move |path| format!("{verb} {path}")));
        let why = "pulled earlier as a file, and now committed";
        let withdrawn = self.withdrawn.iter().map(|path| format!("withdrew {path} ({why})"));
        lines.into_iter().flatten().chain(withdrawn).map(|line| text::printable(&line)).collect()
    }

    /// One line at most, as there may be a `__pycache__` in every folder.
    fn ignored(&self) -> Vec<String> {
        let ignored = self.skipped.iter().filter(|it| it.kind == SkipKind::Ignored);
        let mut paths: Vec<_> = ignored.map(|it| it.path.as_str()).collect();
        paths.sort_by_key(|path| path.matches('/').count());
        let more = paths.split_off(paths.len().min(SHOWN)).len();
        let more = if more == 0 { String::new() } else { format!(" and {more} more") };
        let line = text::printable(&format!("skipped {}{more} ({IGNORED})", paths.join(", ")));
        Vec::from_iter((!paths.is_empty()).then_some(line))
    }
}
