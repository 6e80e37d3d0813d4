//! A stand-in for a supervisor that runs commands, here, in the folder `sandbox`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io, thread};

use anyhow::Result;
use session::Session;
use session_protocol::{Exec, Exit, FileOperation, Incoming, Request, Stream};
use tokio::runtime::Handle;
use wire::layout::WORKSPACE_DIR;

/// A program in the folder `bin` of `scratch` takes the place of the real one.
pub(super) async fn stand_in(scratch: PathBuf) -> Result<Session> {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (reader, writer) = tokio::io::split(theirs);
    tokio::spawn(session_protocol::serve(reader, writer, move |call: Incoming| {
        let (scratch, runtime) = (scratch.clone(), Handle::current());
        thread::spawn(move || answer(call, &scratch, &runtime));
    }));
    let (reader, writer) = tokio::io::split(ours);
    Session::open(reader, writer).await
}

fn answer(Incoming { request, input, output, .. }: Incoming, scratch: &Path, runtime: &Handle) {
    let here = |text: &str| text.replace(WORKSPACE_DIR, scratch.join("sandbox").to_str().unwrap());
    let (argv, cwd) = match request {
        Request::Exec(Exec { argv, cwd, .. }) => (argv, cwd.unwrap()),
        Request::File { path, operation: FileOperation::Read } => {
            runtime.block_on(output.send(Stream::Stdout, &fs::read(here(&path)).unwrap())).unwrap();
            return output.reply(Ok(()));
        }
        _ => panic!("git needs no more"),
    };
    let path = format!("{}/bin:{}", scratch.display(), env::var("PATH").unwrap());
    let mut command = Command::new("env");
    command.args(argv.iter().map(|it| here(it))).current_dir(here(&cwd));
    command.env_clear().env("PATH", path).env("HOME", scratch);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut input, mut stdin) = (input.blocking(runtime.clone()), child.stdin.take().unwrap());
    thread::spawn(move || io::copy(&mut input, &mut stdin));
    let pass_on = |mut pipe: Box<dyn io::Read + Send>, stream| {
        let (mut sink, _) = output.clone().blocking(runtime.clone(), stream).into_parts();
        thread::spawn(move || drop(io::copy(&mut pipe, &mut sink)))
    };
    let stdout = pass_on(Box::new(child.stdout.take().unwrap()), Stream::Stdout);
    let stderr = pass_on(Box::new(child.stderr.take().unwrap()), Stream::Stderr);
    let code = child.wait().unwrap().code().unwrap_or(255) as u8;
    stdout.join().and(stderr.join()).unwrap();
    output.reply(Ok(Exit { code, ..Exit::default() }));
}
