//! The pipes or the terminal between PID 1 and a command.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;

use rustix::termios::{Winsize, tcsetwinsize};
use session_protocol::{CallEvent, Exec, Receiver, Stream, TerminalSize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::output::Source;
use crate::sys::{Setup, watch};
use crate::terminal;

/// What PID 1 keeps.
pub struct Ends {
    pub stdin: Stdin,
    pub sources: Vec<Source>,
    pub terminal: Option<Terminal>,
}

/// What the child takes besides its three standard streams. Dropped after the spawn.
pub struct Inherited {
    terminal: bool,
    results: Option<OwnedFd>,
}

pub fn connect(command: &mut Command, request: &Exec) -> io::Result<(Ends, Inherited)> {
    let mut ends = match request.terminal {
        Some(size) => with_terminal(command, size)?,
        None => with_pipes(command)?,
    };
    let results = request.results.then(|| pipe_from(Stream::Results, &mut ends.sources));
    Ok((ends, Inherited { terminal: request.terminal.is_some(), results: results.transpose()? }))
}

impl Inherited {
    pub fn setup(&self, mark: u64, common: Setup) -> Setup {
        let results = self.results.as_ref().map(AsRawFd::as_raw_fd);
        Setup { mark: Some(mark), terminal: self.terminal, results, ..common }
    }
}

pub struct Stdin {
    end: AsyncFd<OwnedFd>,
    is_terminal: bool,
}

impl Stdin {
    /// Returns when the input has ended or the command wants no more.
    pub async fn feed(self, mut input: Receiver) {
        let mut within_line = false;
        while let Ok(CallEvent::Data(_, data)) = input.next().await {
            within_line = !data.ends_with(b"\n");
            if self.write(&data).await.is_err() {
                return;
            }
        }
        if self.is_terminal {
            // A terminal cannot be closed one way. Ctrl-D ends the input, or first an open line.
            let _ = self.write(if within_line { b"\x04\x04" } else { b"\x04" }).await;
        }
    }

    pub async fn write(&self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let mut ready = self.end.ready(Interest::WRITABLE).await?;
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|end| Ok(rustix::io::write(end, data)?)) {
                data = &data[written?..];
            }
        }
        Ok(())
    }
}

pub struct Terminal(OwnedFd);

impl Terminal {
    /// Never waits: what does not fit is dropped.
    pub fn type_in(&self, keys: &[u8]) {
        let _ = rustix::io::write(&self.0, keys);
    }

    pub fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = tcsetwinsize(&self.0, size);
    }
}

fn with_pipes(command: &mut Command) -> io::Result<Ends> {
    let (theirs, ours) = io::pipe()?;
    let mut sources = Vec::new();
    command.stdin(theirs);
    command.stdout(pipe_from(Stream::Stdout, &mut sources)?);
    command.stderr(pipe_from(Stream::Stderr, &mut sources)?);
    let stdin = Stdin { end: watch(ours.into(), Interest::WRITABLE)?, is_terminal: false };
    Ok(Ends { stdin, sources, terminal: None })
}

fn with_terminal(command: &mut Command, size: TerminalSize) -> io::Result<Ends> {
    let (ours, _) = terminal::attach(command)?;
    let stdin = Stdin { end: watch(ours.try_clone()?, Interest::WRITABLE)?, is_terminal: true };
    let screen = Source::new(Stream::Stdout, watch(ours.try_clone()?, Interest::READABLE)?);
    let terminal = Terminal(ours);
    terminal.resize(size);
    Ok(Ends { stdin, sources: vec![screen], terminal: Some(terminal) })
}

/// Adds our end of a new pipe to `sources`, and returns the command's.
fn pipe_from(stream: Stream, sources: &mut Vec<Source>) -> io::Result<OwnedFd> {
    let (ours, theirs) = io::pipe()?;
    sources.push(Source::new(stream, watch(ours.into(), Interest::READABLE)?));
    Ok(theirs.into())
}
