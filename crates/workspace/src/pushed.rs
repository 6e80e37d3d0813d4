//! The report of a `push`.

use anyhow::Error;
use report::{error, text};
use serde::Serialize;

use crate::branches::SentCommits;
use crate::changes::Changes;

/// What went into a sandbox. In a conflict, the sandbox's version stays.
#[derive(Debug, Default, Serialize)]
pub struct Pushed {
    #[serde(flatten)]
    pub files: Changes,
    pub commits: Vec<SentCommits>,
}

impl Pushed {
    /// Printable lines on the commits.
    pub fn commit_lines(&self) -> Vec<String> {
        self.commits.iter().flat_map(SentCommits::lines).collect()
    }

    /// Printable lines that name every path, the problems first.
    pub fn lines(&self) -> Vec<String> {
        let why = "changed on both sides; the sandbox keeps its own";
        let conflicts = self.files.conflicts.iter().map(|path| format!("conflict {path} ({why})"));
        let conflicts = conflicts.map(|line| text::printable(&line)).collect();
        [conflicts, self.files.skips(), self.commit_lines(), self.files.applied()].concat()
    }

    pub(crate) fn fail(&mut self, git_folder: &str, why: &Error) {
        let why = error::describe(why).replace('\n', "; ");
        self.files.fail(git_folder, &format!("the host's commits did not go in: {why}"));
    }
}
