//! What a pull would bring, as data for a page. Its size is bounded.

mod digest;
pub(crate) mod files;
mod lines;

use std::collections::HashMap;

use report::text;
use serde::Serialize;

pub use self::digest::Outdated;
pub(crate) use self::digest::Tips;
pub(crate) use self::lines::{Budget, Diff};
use crate::changes::Changes;
use crate::receive::diff::verb;

const MAX_NOTES: usize = 100;

#[derive(Serialize)]
pub struct Review {
    /// Stands for these refs and files, in [`Pull::apply`](crate::Pull::apply).
    digest: String,
    branches: Vec<BranchReview>,
    /// What is not committed, and would be written.
    files: FileList,
    /// What would not, each with its caution.
    left: FileList,
    /// Of whatever else would stay behind.
    notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct BranchReview {
    pub(crate) name: String,
    pub(crate) repository: String,
    /// All that its commits change.
    pub(crate) files: FileList,
    /// What a merge into the host's `HEAD` would do, where that is not just the same.
    pub(crate) merged: FileList,
    /// The newest first.
    pub(crate) commits: Vec<CommitReview>,
    pub(crate) older_commits: usize,
}

#[derive(Serialize)]
pub(crate) struct CommitReview {
    pub(crate) id: String,
    pub(crate) author: String,
    pub(crate) message: String,
    pub(crate) is_flagged: bool,
    pub(crate) files: FileList,
}

#[derive(Serialize)]
pub(crate) struct FileList {
    shown: Vec<FileReview>,
    more: usize,
}

#[derive(Serialize)]
pub(crate) struct FileReview {
    path: String,
    change: &'static str,
    /// Where it was, if it has moved and is otherwise the same.
    from: Option<String>,
    /// What it becomes, if that is more than new content.
    becomes: Option<&'static str>,
    pub(crate) caution: Option<Caution>,
    diff: Diff,
    /// Only a held file whose whole change is shown has this.
    by_name: Option<ByName>,
    /// The mode and content of a plain file that comes or goes. A link's meaning depends on its place.
    #[serde(skip)]
    identity: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Caution {
    kind: CautionKind,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CautionKind {
    Held,
    Conflict,
    Skipped,
    /// It is in a commit, and as a file it would be held or skipped.
    Flagged,
}

/// What pulls one held file.
#[derive(Serialize)]
struct ByName {
    /// As it is, and so not for showing.
    path: String,
    digest: String,
}

impl Review {
    pub(crate) fn new(
        digest: String,
        branches: Vec<BranchReview>,
        [files, left]: [FileList; 2],
        changes: &Changes,
    ) -> Self {
        let mut notes = changes.problems();
        let more = notes.split_off(notes.len().min(MAX_NOTES)).len();
        notes.extend((more > 0).then(|| format!("and {more} more")));
        Self { digest, branches, files, left, notes }
    }
}

impl FileList {
    /// A file that is deleted in one place and created in another becomes one that has moved.
    pub(crate) fn new(mut shown: Vec<FileReview>, more: usize) -> Self {
        let whole = |change| {
            let files = shown.iter().enumerate();
            let files = files.filter(move |(_, it)| it.change == change && it.caution.is_none());
            files.filter_map(|(index, it)| Some((it.identity.as_ref()?, index)))
        };
        let mut deleted = HashMap::<_, _>::from_iter(whole("deleted"));
        let moves = whole("created").filter_map(|(same, to)| Some((deleted.remove(same)?, to)));
        let moves = HashMap::<_, _>::from_iter(moves);
        for (from, to) in &moves {
            let (from, file) = (shown[*from].path.clone(), &mut shown[*to]);
            (file.change, file.from, file.becomes) = ("moved", Some(from), None);
            file.diff = Diff::Lines { added: 0, removed: 0, hunks: Vec::new() };
        }
        let rest = shown.into_iter().enumerate().filter(|(index, _)| !moves.contains_key(index));
        Self { shown: rest.map(|(_, file)| file).collect(), more }
    }
}

impl FileReview {
    /// `versions` are those before and after: git's mode, and a digest of the content.
    pub(crate) fn new(path: &str, versions: [Option<(&str, &str)>; 2], diff: Diff) -> Self {
        let identity = match versions {
            [None, Some((mode, content))] | [Some((mode, content)), None] => {
                mode.starts_with("100").then(|| format!("{mode} {content}"))
            }
            _ => None,
        };
        let modes = versions.map(|version| version.map(|(mode, _)| mode));
        let becomes = match modes {
            [old, new] if old == new => None,
            [_, Some("100755")] => Some("executable"),
            [_, Some("120000")] => Some("a link"),
            [_, Some("160000")] => Some("a submodule"),
            [Some(_), Some(_)] => Some("a plain file"),
            _ => None,
        };
        let (path, change) = (text::printable(path), verb(modes.map(|it| it.is_some())));
        Self { path, change, from: None, becomes, caution: None, diff, by_name: None, identity }
    }
}

impl Caution {
    pub(crate) fn new(kind: CautionKind, reason: &str) -> Self {
        Self { kind, reason: text::printable(reason) }
    }
}
