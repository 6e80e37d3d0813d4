//! The host's git, run on a repository without that repository's settings.
//!
//! Settings can make any git command run a program, and they may name files that a sandbox wrote.
//! So git gets a common folder of ours, with our settings and no hooks, that links to the real refs.
//! New objects stay in that folder until [`HostGit::keep_objects`].

use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::Repository;
use super::owner::OtherOwner;
use super::runner::{Git, MAX_OUTPUT, PATIENCE, Ran};

const SETTINGS: &str = "[core]
repositoryFormatVersion = 1
bare = false
logAllRefUpdates = true
alternateRefsCommand = true
bigFileThreshold = 16m
quotePath = false
[transfer]
fsckObjects = true
unpackLimit = 1
[protocol]
version = 0
[gc]
auto = 0
[maintenance]
auto = false
[user]
name = Paddock
email = paddock@example.com
";
/// The settings that say how the repository and its files are stored. None can name a program.
const FORMATS: [(&str, &str); 8] = [
    ("extensions", "objectformat"),
    ("extensions", "refstorage"),
    ("core", "sharedrepository"),
    ("core", "autocrlf"),
    ("core", "eol"),
    ("core", "filemode"),
    ("core", "ignorecase"),
    ("core", "symlinks"),
];
/// Seconds of processor time and KiB of memory: a small pack can unfold to any size.
const LIMITS: &str = "ulimit -t 300 2>/dev/null; ulimit -d 4194304 2>/dev/null";

pub(crate) struct HostGit {
    common: TempDir,
    tree: PathBuf,
    own: PathBuf,
    pub(super) shared: PathBuf,
    owner: Option<OtherOwner>,
    search_path: OsString,
}

impl HostGit {
    /// No program is taken from `workspace`.
    pub(crate) fn open(repository: &Repository, workspace: &Path) -> Result<Self> {
        let folders = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|it| it.is_absolute() && !it.starts_with(workspace))
            .filter(|it| it.canonicalize().is_ok_and(|real| !real.starts_with(workspace)))
            .collect::<Vec<_>>();
        // An empty list would mean the current folder.
        ensure!(!folders.is_empty(), "PATH names no folder outside the workspace");
        let private = fs::Permissions::from_mode(0o700);
        let this = Self {
            common: tempfile::Builder::new()
                .prefix("paddock-git-")
                .permissions(private)
                .tempdir()?,
            tree: repository.tree.clone(),
            own: repository.own.clone(),
            shared: repository.shared.clone(),
            owner: OtherOwner::of(&repository.shared)?,
            search_path: env::join_paths(folders)?,
        };
        this.furnish(repository).context("cannot make a temporary folder for git")?;
        Ok(this)
    }

    /// Adds the objects that were fetched to the repository.
    pub(crate) async fn keep_objects(&self) -> Result<()> {
        let script = r#"for pack in "$GIT_COMMON_DIR"/objects/pack/*.pack; do
            [ ! -e "$pack" ] || git index-pack --stdin <"$pack" || exit; done"#;
        let mut command = self.shell(script, &[]);
        command.env("GIT_OBJECT_DIRECTORY", self.shared.join("objects"));
        finish(&mut command, b"").await?.succeeded(Self::PLACE)?;
        self.hand_over(&["objects/pack"])
    }

    /// For after git has written to these parts of the repository.
    pub(super) fn hand_over(&self, parts: &[&str]) -> Result<()> {
        let Some(owner) = self.owner.filter(|it| !it.has_access) else { return Ok(()) };
        Ok(parts.iter().try_for_each(|part| owner.hand_over(&self.shared.join(part)))?)
    }

    /// Starts a command whose remote `fd::3,4` is its stdin and stdout.
    pub(crate) fn connect(&self, arguments: &[&str]) -> Result<Child> {
        let script = r#"exec git "$@" 3<&0 4>&1 </dev/null >/dev/null"#;
        self.shell(script, arguments).spawn().context("cannot run git")
    }

    /// The branch of the working tree whose git folder is `folder`.
    pub(super) async fn branch_of(&self, folder: &Path) -> Result<Vec<u8>> {
        let mut command = self.shell("exec git symbolic-ref --quiet HEAD", &[]);
        Ok(finish(command.env("GIT_DIR", folder), b"").await?.stdout)
    }

    fn furnish(&self, repository: &Repository) -> io::Result<()> {
        let common = self.common.path();
        let mut settings = SETTINGS.to_owned();
        for (section, name) in FORMATS {
            let value = repository.config.get(&format!("{section}.{name}"));
            let word = value.filter(|it| it.chars().all(|it| it.is_ascii_alphanumeric()));
            settings.extend(word.map(|word| format!("[{section}]\n{name} = {word}\n")));
        }
        fs::write(common.join("config"), settings)?;
        for name in ["info", "logs", "packed-refs", "refs", "reftable"] {
            symlink(self.shared.join(name), common.join(name))?;
        }
        if let Some(roots) = super::read(&self.shared.join("shallow")) {
            fs::write(common.join("shallow"), roots)?;
        }
        symlink(self.shared.join("objects"), common.join("kept"))?;
        fs::create_dir_all(common.join("objects/pack"))?;
        fs::create_dir_all(common.join("objects/info"))?;
        fs::write(common.join("objects/info/alternates"), "../kept\n")?;
        self.user().map_or(Ok(()), |owner| owner.hand_over(common))
    }

    /// Whom git runs as, if not as us.
    fn user(&self) -> Option<OtherOwner> {
        self.owner.filter(|it| it.has_access)
    }

    fn shell(&self, script: &str, arguments: &[&str]) -> Command {
        let mut command = host::process::command("/bin/sh");
        command.args(["-c", &format!("{LIMITS}; {script}"), "sh"]).args(arguments);
        // With no home, git has no settings of the user's.
        command.env_clear().env("PATH", &self.search_path).envs([
            ("GIT_ALLOW_PROTOCOL", "fd"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_LITERAL_PATHSPECS", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
        ]);
        command.env("GIT_COMMON_DIR", self.common.path()).env("GIT_DIR", &self.own);
        command.env("GIT_WORK_TREE", &self.tree).current_dir(&self.tree);
        if let Some(OtherOwner { user, group, .. }) = self.user() {
            command.uid(user).gid(group);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

impl Git for HostGit {
    const PLACE: &'static str = "on the host";

    async fn attempt(&self, arguments: &[&str], input: &[u8]) -> Result<Ran> {
        finish(&mut self.shell(r#"exec git "$@""#, arguments), input).await
    }
}

/// The beginning of what a command says of its failure. The rest is read and dropped.
pub(crate) async fn complaint(mut stderr: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let mut beginning = Vec::new();
    (&mut stderr).take(4096).read_to_end(&mut beginning).await?;
    tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
    Ok(beginning)
}

pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("git did not end in {} s", PATIENCE.as_secs());
    tokio::time::timeout(PATIENCE, work).await.map_err(late)?
}

async fn finish(command: &mut Command, input: &[u8]) -> Result<Ran> {
    let mut child = command.spawn().context("cannot run git")?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.context("git has no pipes")?;
    let feed = async move {
        // git is free to end without reading.
        let _ = stdin.write_all(input).await;
        Ok(())
    };
    let read = async {
        let mut output = Vec::new();
        let length = stdout.take(MAX_OUTPUT).read_to_end(&mut output).await?;
        ensure!((length as u64) < MAX_OUTPUT, "git printed over {} MiB", MAX_OUTPUT >> 20);
        Ok(output)
    };
    in_time(async {
        let ((), stdout, stderr) = tokio::try_join!(feed, read, complaint(stderr))?;
        Ok(Ran { code: child.wait().await?.code().unwrap_or(-1), stdout, stderr })
    })
    .await
}
