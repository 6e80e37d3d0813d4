//! A command in a sandbox, connected to our own stdin, stdout and stderr.

use std::future;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use session_protocol::{CHUNK, Exec, Exit, Sender, Stream};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use wire::Secret;

use super::terminal::{self, RawMode};
use crate::session::{Captured, Output, Process, ProcessOutput, Session};

#[derive(Clone, Copy)]
pub(crate) struct Wiring {
    /// Whether to read stdin even if it is a terminal.
    pub(crate) interactive: bool,
    pub(crate) terminal: bool,
    /// Keeps this much of each stream, and prints nothing.
    pub(crate) capture: Option<u64>,
}

/// A signal to us, or a closed stdout, kills the command. It then counts as ended by that signal.
pub(crate) async fn run(session: &Session, mut exec: Exec, wiring: Wiring) -> Result<Captured> {
    let stopped = crate::signals::stop_requested()?;
    let resized = signal(SignalKind::window_change())?;
    if wiring.terminal {
        let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
        exec.env.entry("TERM".into()).or_insert(Secret::new(kind));
        exec.terminal = Some(terminal::size());
    }
    exec.output_limit = wiring.capture;
    let timeout = exec.timeout;
    let _raw = if wiring.terminal && wiring.interactive { RawMode::enter()? } else { None };
    let Process { input, output } = session.spawn(exec)?;

    let mut captured = Captured::default();
    let finish = async {
        match wiring.capture {
            Some(limit) => output.capture(&mut captured, limit).await,
            None => print(output).await,
        }
    };
    let attend = async {
        if wiring.terminal {
            let warn = terminal::warn_before_the_end(session, timeout);
            // If the session fails, the command's own ending says how.
            let _ = tokio::join!(terminal::pass_on_resizes(resized, &input), warn);
        }
        future::pending().await
    };
    let exit = tokio::select! {
        exit = finish => exit?,
        number = stopped => ended_by(number),
        Err(error) = feed(&input, wiring) => return Err(error).context("cannot read stdin"),
        never = attend => never,
    };
    Ok(captured.ended(exit))
}

async fn feed(command: &Sender, wiring: Wiring) -> io::Result<()> {
    if wiring.interactive || !io::stdin().is_terminal() {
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

async fn print(mut output: ProcessOutput) -> Result<Exit> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    loop {
        let written = match output.next().await? {
            Output::Data(Stream::Stderr, data) => write(&mut stderr, &data).await,
            Output::Data(_, data) => write(&mut stdout, &data).await,
            Output::Exit(exit) => return Ok(exit),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(ended_by(SignalKind::pipe()));
            }
            written => written.context("cannot write the command's output")?,
        }
    }
}

async fn write(to: &mut (impl AsyncWrite + Unpin), data: &[u8]) -> io::Result<()> {
    to.write_all(data).await?;
    to.flush().await
}

fn ended_by(signal: SignalKind) -> Exit {
    Exit { code: 128 + signal.as_raw_value() as u8, ..Exit::default() }
}
