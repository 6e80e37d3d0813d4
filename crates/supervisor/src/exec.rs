//! One command, from its start until it has ended and its output is delivered.

use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;
use std::{future, io};

use rustix::process::{Pid, WaitStatus};
use session_protocol::{
    At, Control, EXIT_TIMED_OUT, End, Exec, Exit, Failure, FailureKind, Receiver, Sender, Stream,
};
use tokio::sync::{mpsc, oneshot};

use crate::families::Family;
use crate::state::Init;
use crate::streams::output::{self, LINGER};
use crate::streams::stdio::{self, Ends, Terminal};
use crate::{children, shutdown, sys};

/// From TERM to KILL, for a command that timed out or was cancelled.
const GRACE: Duration = Duration::from_secs(2);

pub async fn run(
    init: &Init,
    request: Exec,
    input: Receiver,
    sender: &Sender,
    controls: mpsc::UnboundedReceiver<Control>,
) -> Result<Exit, Failure> {
    let app = init.released()?;
    let family = init.families.begin(sender).await;
    ensure_not_ending(init)?;
    let witness = init.disk.witness()?;
    let mut command = app.requested(&request)?;
    let program = &request.argv[0];
    let (Ends { stdin, sources, terminal }, inherited) =
        stdio::connect(&mut command, &request).at(program)?;

    let oom_kills = init.cgroup.oom_kills();
    let spawned = init.children.spawn(command, inherited.setup(family.mark, app.setup()));
    drop(inherited);
    let (pid, exited) = match spawned {
        Ok(child) => child,
        Err(error) => return cannot_run(program, error, sender).await,
    };

    let running = Running { pid, family, terminal };
    let (ended, has_ended) = oneshot::channel();
    let supervise = async {
        let outcome = running.supervise(exited, request.timeout, controls).await;
        let _ = ended.send(());
        outcome
    };
    let cutoff = async {
        let _ = has_ended.await;
        tokio::time::sleep(LINGER).await;
    };
    let deliver = output::deliver(sources, sender, request.output_limit, cutoff);
    let feed = async {
        stdin.feed(input).await;
        future::pending().await
    };
    let ((code, timed_out), truncated) = tokio::select! {
        // An interrupt must not land after input that was sent later.
        biased;
        done = async { tokio::join!(supervise, deliver) } => done,
        never = feed => never,
    };
    witness.check()?;
    ensure_not_ending(init)?;
    let out_of_memory = code != 0 && !timed_out && init.cgroup.oom_kills() > oom_kills;
    Ok(Exit { code, timed_out, truncated, out_of_memory })
}

pub fn ensure_not_ending(init: &Init) -> Result<(), Failure> {
    let cause = init.shutdown.cause().or(init.deadline.is_expiring().then_some(End::Expired));
    cause.map_or(Ok(()), |cause| Err(shutdown::failure(cause)))
}

/// A missing or unrunnable program is the command's own failure, with the codes that shells use.
async fn cannot_run(program: &str, error: io::Error, sender: &Sender) -> Result<Exit, Failure> {
    let (code, cause) = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => (127, "command not found".into()),
        ErrorKind::WouldBlock => {
            let message = "cannot start the command: the limit on processes is reached";
            return Err(Failure::new(FailureKind::Other, message));
        }
        ErrorKind::InvalidInput | ErrorKind::OutOfMemory => return Err(error).at(program),
        _ => (126, error.to_string()),
    };
    let _ = sender.send(Stream::Stderr, format!("{program}: {cause}\n").as_bytes()).await;
    Ok(Exit { code, ..Exit::default() })
}

struct Running<'a> {
    pid: Pid,
    family: Family<'a>,
    terminal: Option<Terminal>,
}

impl Running<'_> {
    /// Returns the exit code, and whether the timeout is what ended the command.
    async fn supervise(
        self,
        mut exited: oneshot::Receiver<WaitStatus>,
        timeout: Option<Duration>,
        mut controls: mpsc::UnboundedReceiver<Control>,
    ) -> (u8, bool) {
        let mut timer = pin!(tokio::time::sleep(timeout.unwrap_or(Duration::MAX)));
        let timed_out = loop {
            tokio::select! {
                // First, as the number of a process that was reaped may be another's by now.
                biased;
                status = &mut exited => {
                    return (children::exit_code(status.expect("the reaper outlives every call")), false);
                }
                () = &mut timer => break true,
                control = controls.recv() => match control {
                    Some(Control::Interrupt) => self.signal_group(libc::SIGINT),
                    Some(Control::Resize(size)) => self.terminal.iter().for_each(|it| it.resize(size)),
                    Some(Control::End) | None => break false,
                },
            }
        };
        self.end().await;
        let status = exited.await.expect("the reaper outlives every call");
        (if timed_out { EXIT_TIMED_OUT } else { children::exit_code(status) }, timed_out)
    }

    /// The grace is the whole family's: a shell dies of TERM at once, while its git cleans up.
    async fn end(&self) {
        self.family.terminate();
        // An interactive shell ignores TERM.
        if self.terminal.is_some() {
            self.signal_group(libc::SIGHUP);
        }
        let _ = tokio::time::timeout(GRACE, self.family.gone()).await;
        self.signal_group(libc::SIGKILL);
        self.family.kill();
    }

    fn signal_group(&self, signal: i32) {
        sys::kill(-self.pid.as_raw_pid(), signal);
    }
}
