//! A command in a sandbox, connected to our own stdin, stdout and stderr.

use std::future;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, anyhow};
use session::{Captured, Output, Process, ProcessOutput, Session, WorkDeadline};
use session_protocol::{CHUNK, EXIT_TIMED_OUT, Exec, Exit, Sender, Stream};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use wire::Secret;

use super::screen::Screen;
use super::terminal::{self, RawMode};
use crate::cli::print;
use crate::complaints::Complaints;

#[derive(Clone, Copy)]
pub(crate) struct Wiring {
    /// Whether to read stdin even if it is a terminal.
    pub(crate) interactive: bool,
    pub(crate) terminal: bool,
    /// Keeps this much of each stream, and prints nothing.
    pub(crate) capture: Option<u64>,
}

/// Why a command was given up before it had ended.
enum Cut {
    CountsAs(Exit),
    Failure(anyhow::Error),
}

impl From<anyhow::Error> for Cut {
    fn from(error: anyhow::Error) -> Self {
        Self::Failure(error)
    }
}

/// A signal to us, or a closed stdout, ends the command. It then counts as ended by that signal.
/// The `cutoff` is a timeout that can be extended.
pub(crate) async fn run(
    session: &Session,
    mut exec: Exec,
    wiring: Wiring,
    cutoff: Option<&WorkDeadline>,
) -> Result<Captured> {
    let stopped = host::signals::stop_requested()?;
    let resized = signal(SignalKind::window_change())?;
    if wiring.terminal {
        let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
        exec.env.entry("TERM".into()).or_insert(Secret::new(kind));
        exec.terminal = Some(terminal::size());
    }
    exec.output_limit = wiring.capture;
    let timeout = exec.timeout;
    let raw = if wiring.terminal && wiring.interactive { RawMode::enter()? } else { None };
    let Process { input, output } = session.spawn(exec)?;

    let (mut captured, mut complaints) = (Captured::default(), Complaints::default());
    let finish = async {
        match wiring.capture {
            Some(limit) => output.capture(&mut captured, limit).await.map_err(Cut::from),
            None => pass_on(output, wiring.terminal, &mut complaints).await,
        }
    };
    let attend = async {
        if wiring.terminal {
            let tell =
                |left| print::verbatim(&format!("\r\nwarning: this sandbox ends in {left}\r\n"));
            let warn = terminal::warn_before_the_end(session, timeout, cutoff, tell);
            // If the session fails, the command's own ending says how.
            let _ = tokio::join!(terminal::pass_on_resizes(resized, &input), warn);
        }
        future::pending().await
    };
    let outcome = tokio::select! {
        outcome = finish => outcome,
        signal = stopped => Err(ended_by(signal)),
        () = WorkDeadline::reached(cutoff) => {
            Err(Cut::CountsAs(Exit { code: EXIT_TIMED_OUT, timed_out: true, ..Exit::default() }))
        }
        Err(error) = feed(&input, wiring.interactive) => Err(anyhow!(error).context("cannot read stdin").into()),
        never = attend => never,
    };
    if outcome.is_err() {
        // If the session has failed, the command is gone with it.
        let _ = session.settle().await;
    }
    drop(raw);
    // Some programs swallow a missing namespace, and exit with 0.
    complaints.of_space &= outcome.as_ref().is_ok_and(|exit| exit.code != 0);
    complaints.hints().for_each(|hint| print::note(format!("hint: {hint}")));
    match outcome {
        Ok(exit) | Err(Cut::CountsAs(exit)) => Ok(captured.ended(exit)),
        Err(Cut::Failure(error)) => Err(error),
    }
}

pub(super) async fn feed(command: &Sender, is_interactive: bool) -> io::Result<()> {
    if is_interactive || !io::stdin().is_terminal() {
        let (mut stdin, mut chunk) = (tokio::io::stdin(), Vec::with_capacity(CHUNK));
        while stdin.read_buf(&mut chunk).await? > 0
            && command.send(Stream::Stdin, &chunk).await.is_ok()
        {
            chunk.clear();
        }
    }
    command.end_input();
    Ok(())
}

async fn pass_on(
    mut output: ProcessOutput,
    has_terminal: bool,
    complaints: &mut Complaints,
) -> Result<Exit, Cut> {
    let mut stdout = if has_terminal { Screen::unfiltered() } else { Screen::stdout() };
    let mut stderr = Screen::stderr();
    loop {
        let next = output.next().await?;
        if let Output::Data(stream, data) = &next
            && (has_terminal || *stream == Stream::Stderr)
        {
            complaints.read(data);
        }
        let written = match next {
            Output::Data(Stream::Stderr, data) => stderr.write(&data).await,
            Output::Data(_, data) => stdout.write(&data).await,
            Output::Exit(exit) => return Ok(exit),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Err(ended_by(SignalKind::pipe()));
            }
            written => written.context("cannot write the command's output")?,
        }
    }
}

fn ended_by(signal: SignalKind) -> Cut {
    Cut::CountsAs(Exit { code: 128 + signal.as_raw_value() as u8, ..Exit::default() })
}
