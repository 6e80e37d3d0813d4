//! The user's terminal while a command in a sandbox has it.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use report::text;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use session::{Session, WorkDeadline};
use session_protocol::{Control, Sender, TerminalSize};
use tokio::signal::unix::Signal;

const WARNING: Duration = Duration::from_secs(5 * 60);
const LAST_WARNING: Duration = Duration::from_secs(60);

/// While this lives, every key goes to the sandbox as it is typed, Ctrl-C included.
pub(super) struct RawMode(Termios);

impl RawMode {
    pub(super) fn enter() -> io::Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

pub(super) fn size() -> TerminalSize {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok();
    let size = size.filter(|size| size.ws_row > 0 && size.ws_col > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    TerminalSize { rows, columns }
}

/// `deadline` is in Unix seconds.
pub(super) fn time_until(deadline: u64) -> Result<Duration> {
    Ok(Duration::from_secs(deadline).saturating_sub(SystemTime::UNIX_EPOCH.elapsed()?))
}

pub(super) async fn pass_on_resizes(mut resized: Signal, command: &Sender) {
    while resized.recv().await.is_some() {
        command.control(Control::Resize(size()));
    }
}

/// Gives `warn` the time left: five minutes before the deadline or a long timeout, in the last
/// minute, and again if the deadline was moved.
pub(super) async fn warn_before_the_end(
    session: &Session,
    timeout: Option<Duration>,
    cutoff: Option<&WorkDeadline>,
    warn: impl Fn(String),
) -> Result<()> {
    let (began, timeout) = (Instant::now(), timeout.filter(|timeout| *timeout > WARNING));
    let mut warned_of = None;
    loop {
        let deadline = session.status().await?.deadline;
        let left = time_until(deadline)?;
        let mut left = timeout.map_or(left, |it| left.min(it.saturating_sub(began.elapsed())));
        if let Some(cutoff) = cutoff {
            left = left.min(cutoff.left_beyond(WARNING).await);
        }
        let stage = (deadline, left <= LAST_WARNING);
        if left <= WARNING && warned_of.replace(stage) != Some(stage) {
            warn(text::duration(left.as_secs_f64().round() as u64));
        }
        let quiet = if left > WARNING { left - WARNING } else { WARNING / 10 };
        tokio::time::sleep(quiet).await;
    }
}
