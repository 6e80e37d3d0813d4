//! Pseudo-terminals: a command's, and the one of an app that asks for `tty`.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::fs::{Mode, open};
use rustix::io::Errno;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcsetattr};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::sys;

const CHUNK: usize = 4096;
/// More than a terminal can hold, so that only a process that goes on writing is cut short.
const LAST_CHUNKS: usize = 256;

/// Puts a command on a new terminal. Returns our end, and a copy of the command's.
pub fn attach(command: &mut Command) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = match ioctl_tiocgptpeer(&ours, flags) {
        // gVisor opens it only by name.
        Err(Errno::NOTTY) => open(ptsname(&ours, [])?, flags.into(), Mode::empty())?,
        theirs => theirs?,
    };
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs.try_clone()?);
    Ok((ours, theirs))
}

/// An app's terminal. Nobody types on it, and what it shows goes to the container's log.
pub struct Console {
    ours: AsyncFd<OwnedFd>,
    /// Keeps the terminal from hanging up while the app has closed it.
    _theirs: OwnedFd,
}

impl Console {
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = attach(command)?;
        // The log's lines end as those of any other app do.
        let mut modes = tcgetattr(&theirs)?;
        modes.output_modes.remove(OutputModes::ONLCR);
        tcsetattr(&theirs, OptionalActions::Now, &modes)?;
        Ok(Self { ours: sys::watch(ours, Interest::READABLE)?, _theirs: theirs })
    }

    pub async fn copy_to_log(&self) {
        while self.ours.async_io(Interest::READABLE, copy_some).await.is_ok() {
            tokio::task::yield_now().await;
        }
    }

    /// Copies what an app has left on it as it ended.
    pub fn flush(&self) {
        let _emptied = (0..LAST_CHUNKS).try_for_each(|_| copy_some(self.ours.get_ref()));
    }
}

fn copy_some(terminal: &OwnedFd) -> io::Result<()> {
    let mut chunk = [0; CHUNK];
    let length = rustix::io::read(terminal, &mut chunk)?;
    if length == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut log = io::stdout().lock();
    // An app must not stall because its log is lost.
    let _ = log.write_all(&chunk[..length]).and_then(|()| log.flush());
    Ok(())
}
