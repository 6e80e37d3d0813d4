//! The reports of the commits that have travelled, in either direction.

use report::text;
use serde::Serialize;

/// How many of a branch's commits a person is shown.
const SHOWN: usize = 40;

/// A ref of the host's that a `pull` or an `undo` has moved.
#[derive(Debug, Default, Serialize)]
pub struct Branch {
    /// Its folder in the workspace, which for the top is empty.
    pub repository: String,
    pub name: String,
    /// `None` if `undo` has removed it.
    pub tip: Option<String>,
    /// Those that the user's branches lack, the oldest first.
    pub commits: Vec<Commit>,
    pub flagged: Vec<Flag>,
    /// The ref that keeps the former tip, if the new one does not.
    pub earlier: Option<String>,
    /// The host's uncommitted files that the commits change too, so that git will not merge them.
    pub in_the_way: Vec<String>,
    /// The command that takes the commits.
    pub command: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
}

/// A path in a commit that, as a file, would have been held or refused.
#[derive(Debug, Serialize)]
pub struct Flag {
    pub commit: String,
    pub path: String,
    pub reason: &'static str,
}

/// The host's commits that a `push` has brought into one repository.
#[derive(Debug, Default, Serialize)]
pub struct SentCommits {
    pub repository: String,
    pub tip: String,
    pub count: usize,
    /// Whether the sandbox's branch is now at `tip`.
    pub followed: bool,
    /// Why it is not, and the command that takes the commits inside.
    pub reason: Option<String>,
    pub command: Option<String>,
    /// The ref inside that keeps the former tip, if the new one does not.
    pub earlier: Option<String>,
}

impl Branch {
    pub(crate) fn lines(&self) -> Vec<String> {
        let name = format!("{}{}", self.name, within(&self.repository));
        let state = match (&self.tip, self.commits.len()) {
            (None, _) => "removed".to_owned(),
            (Some(tip), 0) => format!("now at {}", abbreviated(tip)),
            (_, count) => counted(count),
        };
        let caution = if self.flagged.is_empty() { "" } else { "after a review of the flagged, " };
        let advice = self.command.as_ref().map(|it| format!("; {caution}take with `{it}`"));
        let mut lines = vec![format!("branch {name} ({state}{})", advice.unwrap_or_default())];
        let older = self.commits.len().saturating_sub(SHOWN);
        lines.extend((older > 0).then(|| format!("  {} before these", counted(older))));
        for Commit { id, subject } in &self.commits[older..] {
            lines.push(format!("  {} {subject:.200}", abbreviated(id)));
        }
        for Flag { commit, path, reason } in &self.flagged {
            lines.push(format!("flagged {path} (in {}: {reason})", abbreviated(commit)));
        }
        let earlier = self.earlier.iter();
        lines.extend(earlier.map(|it| format!("kept {it} (the former tip of {name})")));
        let why = "these commits change it too, so commit or stash it before you merge";
        lines.extend(self.in_the_way.iter().map(|path| format!("uncommitted {path} ({why})")));
        lines.iter().map(|line| text::printable(line)).collect()
    }
}

impl SentCommits {
    pub(crate) fn lines(&self) -> Vec<String> {
        let (place, count) = (within(&self.repository), counted(self.count));
        let first = match self.reason.as_ref().zip(self.command.as_ref()) {
            Some((reason, command)) => {
                format!("sent {count}{place} (not merged, since {reason}; inside, run `{command}`)")
            }
            None => {
                let tip = abbreviated(&self.tip);
                format!("sent {count}{place} (the sandbox's branch is now at {tip})")
            }
        };
        let earlier = self.earlier.iter().map(|it| format!("kept {it} (its former tip)"));
        [first].into_iter().chain(earlier).map(|line| text::printable(&line)).collect()
    }
}

pub(crate) fn abbreviated(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}

/// A git command for a person to run at the workspace's top.
pub(crate) fn git_command(repository: &str, words: &str) -> String {
    match shlex::try_quote(repository) {
        Ok(folder) if !repository.is_empty() => format!("git -C {folder} {words}"),
        _ => format!("git {words}"),
    }
}

fn counted(commits: usize) -> String {
    format!("{commits} commit{}", if commits == 1 { "" } else { "s" })
}

fn within(repository: &str) -> String {
    if repository.is_empty() { String::new() } else { format!(" in {repository}") }
}
