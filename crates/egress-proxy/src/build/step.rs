//! This program as the start of a BuildKit step. It leaves a door running in the background, which
//! ends with the step. The step could do all of this itself, so nothing here is trusted.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use build_link::{DOOR, DOOR_PROGRAM};

const BACKGROUND: &str = "--background";

/// `arguments` are none before a shell's command, `--` and a command, or from a script's first
/// line its own `#!` and then its path.
pub fn run(arguments: &[OsString]) -> Result<()> {
    let (first, rest) = arguments.split_first().unzip();
    let first = first.map(|first| first.to_string_lossy()).unwrap_or_default();
    if first == BACKGROUND {
        return serve_stdin();
    }
    // Bound before the step goes on, so that no client comes too early.
    let listener = TcpListener::bind(DOOR).context("cannot open the way to the build's proxy")?;
    let mut door = Command::new(DOOR_PROGRAM);
    door.arg(BACKGROUND).stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
    door.current_dir("/").process_group(0).spawn().context("cannot start the door")?;

    // As the kernel does, an interpreter gets the rest of its line as one argument.
    let interpreter = first.strip_prefix("#!").map(|line| line.trim().splitn(2, [' ', '\t']));
    let interpreter = interpreter.into_iter().flatten().map(|word| OsString::from(word.trim()));
    let mut command = interpreter.chain(rest.unwrap_or_default().iter().cloned());
    let Some(program) = command.next() else { return Ok(()) };
    let error = Command::new(&program).args(command).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

fn serve_stdin() -> Result<()> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        super::door::serve(listener.try_into()?, None).await;
        Ok(())
    })
}
