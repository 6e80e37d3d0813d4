//! A sandbox's job, connected to our own terminal or pipes. Whatever ends us, the job goes on.

use std::future;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use session::{Attachment, JobOutput, Session};
use session_protocol::{CHUNK, Control, Exec, Parting, Sender, Stream};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use wire::Secret;

use super::foreground;
use super::lent::LentTerminal;
use super::screen::Screen;
use super::terminal::{self, RawMode};
use crate::cli::print;
use crate::instance::Instance;
use crate::launch;

/// Every image knows it, which few do of a terminal's own name, and the next terminal may differ.
const TERM: &str = "xterm-256color";
/// A warning that came before the screen was drawn would be scrolled away.
const FIRST_DRAWING: Duration = Duration::from_secs(1);

pub(crate) enum Left {
    Parted(Parting),
    /// By the user's wish.
    Detached,
    Signalled(u8),
}

pub(crate) fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

pub(crate) fn on_a_terminal(mut command: Exec) -> Exec {
    let colours = std::env::var("COLORTERM").map(|depth| ("COLORTERM", depth));
    let all = colours.into_iter().chain([("TERM", TERM.to_owned())]);
    command.env.extend(all.map(|(name, value)| (name.to_owned(), Secret::new(value))));
    Exec { terminal: Some(terminal::size()), ..command }
}

/// Begins the job: on a terminal if we have one, and else on our pipes.
pub(crate) async fn begin(session: &Session, instance: &Instance, command: Exec) -> Result<Left> {
    if has_terminal() {
        return on_screen(session, instance, || session.begin(on_a_terminal(command))).await;
    }
    let job = session.begin(command)?;
    let input = job.input.clone();
    tokio::select! {
        left = on_pipes(session, instance, job) => left,
        Err(error) = foreground::feed(&input, false) => Err(error).context("cannot read stdin"),
    }
}

pub(crate) async fn resume(
    session: &Session,
    instance: &Instance,
    has_screen: bool,
) -> Result<Left> {
    if has_screen && has_terminal() {
        on_screen(session, instance, || session.attach(Some(terminal::size()))).await
    } else {
        on_pipes(session, instance, session.attach(None)?).await
    }
}

pub(crate) async fn seconds_left(session: &Session) -> Result<u64> {
    Ok(terminal::time_until(session.status().await?.deadline)?.as_secs_f64().ceil() as u64)
}

async fn on_screen(
    session: &Session,
    instance: &Instance,
    open: impl FnOnce() -> Result<Attachment>,
) -> Result<Left> {
    let stopped = host::signals::stop_requested()?;
    let resized = signal(SignalKind::window_change())?;
    let _raw = RawMode::enter()?;
    let (mut job, mut screen) = (open()?, LentTerminal::new());
    let input = job.input.clone();
    let (warn, mut warnings) = mpsc::unbounded_channel::<String>();
    let draw = async {
        loop {
            let drawn = tokio::select! {
                output = job.next() => match output? {
                    JobOutput::Data(_, data) => screen.draw(&data).await,
                    JobOutput::Parting(parting) => return Ok(Left::Parted(parting)),
                },
                Some(warning) = warnings.recv() => screen.alert(&warning).await,
            };
            if drawn.is_err() {
                return Ok(signalled(SignalKind::hangup()));
            }
        }
    };
    let attend = async {
        tokio::time::sleep(FIRST_DRAWING).await;
        keep_warning(session, instance, |warning| drop(warn.send(warning))).await
    };
    tokio::select! {
        left = draw => left,
        left = type_until_detached(&input) => Ok(left),
        signal = stopped => Ok(signalled(signal)),
        never = attend => never,
        () = terminal::pass_on_resizes(resized, &input) => Ok(signalled(SignalKind::hangup())),
    }
}

async fn on_pipes(session: &Session, instance: &Instance, mut job: Attachment) -> Result<Left> {
    let (mut stdout, mut stderr) = (Screen::stdout(), Screen::stderr());
    let input = job.input.clone();
    let print = async {
        loop {
            let written = match job.next().await? {
                JobOutput::Data(Stream::Stderr, data) => stderr.write(&data).await,
                JobOutput::Data(_, data) => stdout.write(&data).await,
                JobOutput::Parting(parting) => return Ok(Left::Parted(parting)),
            };
            match written {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(signalled(SignalKind::pipe()));
                }
                written => written.context("cannot write the agent's output")?,
            }
        }
    };
    // The first Ctrl-C is the agent's, and a second leaves it to that.
    let stopped = async {
        let mut signal = host::signals::stop_requested()?.await;
        if signal == SignalKind::interrupt() {
            input.control(Control::Interrupt);
            signal = host::signals::stop_requested()?.await;
        }
        Ok(signalled(signal))
    };
    tokio::select! {
        left = print => left,
        left = stopped => left,
        never = keep_warning(session, instance, print::warn) => never,
    }
}

/// Of the deadline, and of hosts that wait. Nothing is asked here, where the job could draw the same.
async fn keep_warning(
    session: &Session,
    instance: &Instance,
    warn: impl Fn(String),
) -> Result<Left> {
    let name = &instance.name;
    let ends = |left| {
        warn(format!("this sandbox ends in {left}; `manage extend {name} 1h` gives it longer"))
    };
    // If the session fails, the job's own call says how.
    let _ = tokio::join!(
        terminal::warn_before_the_end(session, None, None, ends),
        launch::tell_of_waiting_hosts(instance, &warn)
    );
    future::pending().await
}

/// The job never hears that our input has ended.
async fn type_until_detached(job: &Sender) -> Left {
    let (mut stdin, mut keys) = (tokio::io::stdin(), Vec::with_capacity(CHUNK));
    while stdin.read_buf(&mut keys).await.is_ok_and(|count| count > 0) {
        let detach_at = (0..keys.len()).find(|at| is_detach_key(&keys[*at..]));
        keys.truncate(detach_at.unwrap_or(keys.len()));
        // If this fails the job has ended, and its output says so.
        let _ = job.send(Stream::Stdin, &keys).await;
        if detach_at.is_some() {
            return Left::Detached;
        }
        keys.clear();
    }
    signalled(SignalKind::hangup())
}

/// Whether `keys` begin with Ctrl-\, also as a terminal sends it after a program has asked for
/// kitty's keyboard protocol or xterm's. The former adds bits for Caps Lock and Num Lock.
fn is_detach_key(keys: &[u8]) -> bool {
    let Some(sequence) = keys.strip_prefix(b"\x1b[") else { return keys.starts_with(b"\x1c") };
    let parameters = sequence.split(|byte| !b"0123456789:;".contains(byte)).next().unwrap_or(&[]);
    let text = String::from_utf8_lossy(parameters);
    let numbers = Vec::from_iter(text.split(';').flat_map(|field| field.split(':').next()));
    matches!(
        (&numbers[..], sequence.get(parameters.len())),
        (["92", "5" | "69" | "133" | "197"], Some(b'u')) | (["27", "5", "92"], Some(b'~'))
    )
}

fn signalled(signal: SignalKind) -> Left {
    Left::Signalled(signal.as_raw_value() as u8)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_detach_key_is_known_in_each_keyboard_protocol() {
        for keys in ["\x1c", "\x1b[92;5u", "\x1b[92:124;133:1u", "\x1b[27;5;92~"] {
            assert!(super::is_detach_key(keys.as_bytes()), "{keys:?}");
        }
        for keys in ["\\", "\x1b", "\x1b[", "\x1b[92u", "\x1b[92;2u", "\x1b[92;5R", "\x1b[99;5u"] {
            assert!(!super::is_detach_key(keys.as_bytes()), "{keys:?}");
        }
    }
}
