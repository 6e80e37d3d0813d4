//! The only place that spawns programs on the host. They are Docker's own tools and git, never an app.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;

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
    let program = command.as_std().get_program().display().to_string();
    let output = command.output().await.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        bail!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
