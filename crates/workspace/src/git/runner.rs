//! What is asked of git in the same way on the host and in a sandbox.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use report::text;

/// For one command. A sandbox can make git print, or wait, without end.
pub(crate) const MAX_OUTPUT: u64 = 256 << 20;
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);
const NOT_FOUND: i32 = 127;

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no git {0}")]
pub(crate) struct NoGit(&'static str);

#[derive(PartialEq)]
pub(crate) struct Head {
    /// A full ref, or `None` if it is detached.
    pub(crate) branch: Option<String>,
    /// `None` before the first commit.
    pub(crate) commit: Option<String>,
}

/// The tracked paths that are not as `HEAD` has them.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) changed: HashSet<String>,
    pub(crate) staged: HashMap<String, Staged>,
}

pub(crate) struct Staged {
    /// `None` for a deletion.
    pub(crate) blob: Option<String>,
    pub(crate) is_in_working_tree: bool,
}

pub(crate) trait Git {
    /// As words to follow "git".
    const PLACE: &'static str;

    async fn attempt(&self, arguments: &[&str], input: &[u8]) -> Result<Ran>;

    async fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.attempt(arguments, input).await?.succeeded(Self::PLACE)
    }

    async fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(as_text(&self.feed(arguments, b"").await?))
    }

    /// For a command that says no by exit code 1.
    async fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let ran = self.attempt(arguments, b"").await?;
        if ran.code == 1 {
            return Ok(None);
        }
        Ok(Some(as_text(&ran.succeeded(Self::PLACE)?)))
    }

    async fn resolve(&self, name: &str) -> Result<Option<String>> {
        let found = self.ask(&["rev-parse", "--quiet", "--verify", name]).await?;
        found.as_deref().map(object_id).transpose()
    }

    async fn head(&self) -> Result<Head> {
        let branch = self.ask(&["symbolic-ref", "--quiet", "HEAD"]).await?;
        ensure!(branch.as_ref().is_none_or(|it| it.starts_with("refs/")), "HEAD names no branch");
        Ok(Head { branch, commit: self.resolve("HEAD").await? })
    }

    /// Each path begins with `prefix`.
    async fn status(&self, prefix: &str) -> Result<Status> {
        // In a submodule git would obey that one's settings.
        let arguments =
            ["status", "--porcelain=v2", "-z", "-uno", "--no-renames", "--ignore-submodules=all"];
        let (entries, index) =
            (self.text(&arguments).await?, self.text(&["ls-files", "-vz"]).await?);
        Ok(Status::parse(&entries, &index, prefix))
    }
}

impl Ran {
    pub(crate) fn succeeded(self, place: &'static str) -> Result<Vec<u8>> {
        ensure!(self.code != NOT_FOUND, NoGit(place));
        let said = format!("{:.500}", as_text(&self.stderr).replace('\n', "; "));
        ensure!(self.code == 0, "git failed {place}: {}", text::printable(&said));
        Ok(self.stdout)
    }
}

impl Status {
    fn parse(entries: &str, index: &str, prefix: &str) -> Self {
        let mut this = Self::default();
        for entry in entries.split('\0') {
            let count = if entry.starts_with('u') { 11 } else { 9 };
            let fields = Vec::from_iter(entry.splitn(count, ' '));
            let ["1" | "u", state, _, _, _, _, _, blob, .., path] = fields[..] else { continue };
            if !state.starts_with('.') {
                let blob = object_id(blob).ok().filter(|it| it.bytes().any(|digit| digit != b'0'));
                let staged = Staged { blob, is_in_working_tree: state.ends_with('.') };
                this.staged.insert(format!("{prefix}{path}"), staged);
            }
            this.changed.insert(format!("{prefix}{path}"));
        }
        // git does not look at a file that is marked as unchanged, or as outside the checkout.
        let marked = index.split('\0').filter_map(|it| it.split_once(' ')).filter(|it| it.0 != "H");
        this.changed.extend(marked.map(|(_, path)| format!("{prefix}{path}")));
        this
    }
}

/// No other word of a sandbox's stands in a command where git expects a revision.
pub(crate) fn object_id(word: &str) -> Result<String> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let is_id = [40, 64].contains(&word.len()) && word.bytes().all(is_digit);
    ensure!(is_id, "git gave {:?} for an object's name", format!("{word:.80}"));
    Ok(word.to_owned())
}

pub(crate) fn as_text(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end_matches('\n').to_owned()
}
