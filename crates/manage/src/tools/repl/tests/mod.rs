//! The Python session without an engine.

mod awaiting;
mod displays;
mod tap;

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use session::Session;
use session_protocol::{CHUNK, CallEvent, Incoming, Request, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Evaluation, Repl};

const LONG: Duration = Duration::from_secs(60);

/// Runs the cells in one session of this machine's `python3`.
async fn cells<const N: usize>(cells: [&str; N]) -> [Evaluation; N] {
    let (mut repl, mut evaluations) = (repl_with(local_python).await, Vec::new());
    for code in cells {
        evaluations.push(repl.run(code, LONG).await.unwrap());
    }
    evaluations.try_into().unwrap()
}

fn value(evaluation: &Evaluation) -> &str {
    assert_eq!(evaluation.error, None);
    evaluation.value.as_deref().unwrap()
}

/// Only its answers come back. What it prints goes to the test's stderr.
async fn local_python(Incoming { request, mut input, output, mut controls }: Incoming) {
    let Request::Exec(exec) = request else { panic!("not a command") };
    let mut shell = host::process::command("sh");
    shell.args(["-c", r#"exec "$@" 3>&1 >&2"#, "sh"]).args(exec.argv);
    let mut python = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let pid = Pid::from_raw(python.id().unwrap() as i32).unwrap();
    let (mut requests, mut answers) = (python.stdin.take().unwrap(), python.stdout.take().unwrap());
    let mut chunk = vec![0; CHUNK];
    loop {
        tokio::select! {
            Ok(CallEvent::Data(_, data)) = input.next() => requests.write_all(&data).await.unwrap(),
            Ok(length @ 1..) = answers.read(&mut chunk) => {
                output.send(Stream::Results, &chunk[..length]).await.unwrap();
            }
            control = controls.recv() => match control {
                Some(_) => kill_process(pid, Signal::INT).unwrap(),
                None => return,
            },
        }
    }
}

/// `python` plays each process that the session starts.
async fn repl_with<F>(python: impl Fn(Incoming) -> F + Send + 'static) -> Repl
where
    F: Future<Output = ()> + Send + 'static,
{
    let (ours, theirs) = tokio::io::duplex(CHUNK);
    let (reader, writer) = tokio::io::split(theirs);
    tokio::spawn(session_protocol::serve(reader, writer, move |call| {
        tokio::spawn(python(call));
    }));
    let (reader, writer) = tokio::io::split(ours);
    Repl::new(Session::open(reader, writer).await.unwrap())
}
