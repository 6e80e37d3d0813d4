//! The only place that spawns programs on the host. They are Docker's own tools and git, never an app.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// What Docker's tools need from our environment. Nothing else reaches them, so no variable of the
/// user's can be interpolated into a file or steer Compose.
const INHERITED: [&str; 5] = ["PATH", "HOME", "DOCKER_CONFIG", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR"];

pub fn command(program: impl AsRef<OsStr>) -> Command {
    #[expect(clippy::disallowed_methods, reason = "this is the home of spawning")]
    let mut command = Command::new(program);
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(inherited).env("LANG", "C.UTF-8");
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// For a process with many sandboxes, which the usual soft limit of 1,024 would not hold.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _keeps_the_old_one =
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Runs the command to its end and returns its stdout. A failure carries its stderr.
pub async fn output(command: &mut Command) -> Result<String> {
    Waiting::spawn(command)?.output_for("").await
}

/// A program that has started, and has yet to get its input. It ends if this is dropped.
pub struct Waiting {
    program: String,
    child: Child,
}

impl Waiting {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let program = command.as_std().get_program().display().to_string();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        Ok(Self { program, child })
    }

    /// Like [`output`].
    pub async fn output_for(self, input: &str) -> Result<String> {
        let Self { program, mut child } = self;
        let mut stdin = child.stdin.take().context("it has no stdin")?;
        // One that ends without reading says why by its status.
        let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
        let output = tokio::join!(child.wait_with_output(), feed).0;
        let output = output.with_context(|| format!("cannot run {program}"))?;
        if !output.status.success() {
            bail!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
