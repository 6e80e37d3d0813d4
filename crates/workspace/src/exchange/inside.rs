//! git in the sandbox. All that it says is untrusted.

use std::io::Cursor;
use std::pin::Pin;

use anyhow::{Result, anyhow, ensure};
use report::error;
use session::{Process, Session};
use session_protocol::Exec;
use wire::layout::WORKSPACE_DIR;

use super::places::Place;
use crate::git::runner::{Git, MAX_OUTPUT, PATIENCE, Ran, as_text, object_id};

/// The agent's hooks are for its own commands, and ours leave nothing running.
const OPTIONS: &str = "git --no-optional-locks --no-replace-objects --literal-pathspecs \
    -c core.hooksPath=/dev/null -c core.fsmonitor=false -c receive.autoGC=false \
    -c receive.shallowUpdate=true -c uploadpack.allowAnySHA1InWant=true";

/// A session that is opened when it is first needed, since that may take a container.
pub struct LazySession {
    opening: Pin<Box<dyn Future<Output = Result<Session>> + Send>>,
    opened: Option<Result<Session, String>>,
}

pub(super) struct SandboxGit {
    session: Session,
    tree: String,
    git_folder: String,
}

/// A commit that the sandbox holds on to.
pub(super) struct Tip {
    pub(super) commit: String,
    /// Its ref on the host, below the sandbox's own. `None` if it is known by its hash alone.
    pub(super) label: Option<String>,
    pub(super) is_stash: bool,
}

impl LazySession {
    pub fn new(opening: impl Future<Output = Result<Session>> + Send + 'static) -> Self {
        Self { opening: Box::pin(opening), opened: None }
    }

    pub(super) async fn get(&mut self) -> Result<Session> {
        let opened = match self.opened.take() {
            Some(opened) => opened,
            None => self.opening.as_mut().await.map_err(|it| error::describe(&it)),
        };
        self.opened.insert(opened).clone().map_err(|why| anyhow!(why))
    }
}

impl SandboxGit {
    pub(super) fn new(session: Session, place: &Place) -> Self {
        let inside = |path: &str| format!("{WORKSPACE_DIR}/{path}");
        Self { session, tree: inside(&place.folder), git_folder: inside(&place.git_folder) }
    }

    /// Starts `upload-pack` or `receive-pack`.
    pub(super) fn serve(&self, service: &str) -> Result<Process> {
        self.session.spawn(self.command(&[service, &self.git_folder]))
    }

    /// The branches, stashes and tags, and the `HEAD` of each working tree.
    pub(super) async fn tips(&self) -> Result<Vec<Tip>> {
        let format = "--format=%(refname) %(objectname) %(*objectname)";
        let refs = self.text(&["for-each-ref", format, "refs/heads", "refs/tags"]).await?;
        let stashes = ["rev-list", "--walk-reflogs", "--ignore-missing", "refs/stash", "--"];
        let stashes = self.text(&stashes).await?;
        let worktrees = self.text(&["worktree", "list", "--porcelain"]).await?;

        let mut tips = Vec::new();
        for line in refs.lines() {
            let (name, ids) = line.trim_end().split_once(' ').unwrap_or_default();
            let label = name.strip_prefix("refs/").map(|it| it.replacen("heads/", "branches/", 1));
            let commit = object_id(ids.rsplit(' ').next().unwrap_or_default())?;
            tips.push(Tip { commit, label, is_stash: false });
        }
        let heads = worktrees.lines().filter_map(|line| line.strip_prefix("HEAD "));
        let heads = heads.filter(|id| id.bytes().any(|digit| digit != b'0'));
        for (id, is_stash) in
            heads.map(|it| (it, false)).chain(stashes.lines().map(|it| (it, true)))
        {
            tips.push(Tip { commit: object_id(id)?, label: None, is_stash });
        }
        Ok(tips)
    }

    /// The commit that a file in the git folder names.
    pub(super) async fn commit_in(&self, file: &str) -> Result<String> {
        let mut room = [0; 80];
        let mut content = Cursor::new(&mut room[..]);
        self.session.read(&format!("{}/{file}", self.git_folder), &mut content).await?;
        let length = content.position() as usize;
        object_id(&as_text(&room[..length]))
    }

    fn command(&self, arguments: &[&str]) -> Exec {
        Exec {
            argv: OPTIONS.split(' ').chain(arguments.iter().copied()).map(String::from).collect(),
            cwd: Some(self.tree.clone()),
            timeout: Some(PATIENCE),
            ..Exec::default()
        }
    }
}

impl Git for SandboxGit {
    const PLACE: &'static str = "in the sandbox";

    async fn attempt(&self, arguments: &[&str], input: &[u8]) -> Result<Ran> {
        let place = ["--git-dir", &self.git_folder, "--work-tree", &self.tree];
        let command = self.command(&[&place[..], arguments].concat());
        let command = Exec { output_limit: Some(MAX_OUTPUT), ..command };
        let ran = self.session.execute(command, input).await?;
        ensure!(!ran.truncated, "git printed over {} MiB in the sandbox", MAX_OUTPUT >> 20);
        Ok(Ran { code: ran.exit_code, stdout: ran.stdout, stderr: ran.stderr })
    }
}
