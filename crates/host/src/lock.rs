//! Keeps commands on this machine from changing one thing at once, whichever users run them.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Pid, test_kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::linux;

const ANSWER_TIME: Duration = Duration::from_millis(500);

static IS_SHARING: AtomicBool = AtomicBool::new(true);

/// For a process at work on many instances, where a child of one would hold up the others.
pub fn never_share_with_children() {
    IS_SHARING.store(false, Ordering::Relaxed);
}

/// It is freed however its holder ends.
pub struct HostLock(UnixListener);

impl HostLock {
    /// `None` if it is taken.
    pub fn try_take(name: &str) -> io::Result<Option<Self>> {
        match linux::listen_at_name(name) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            taken => taken.map(|listener| Some(Self(listener))),
        }
    }

    /// A program that we start from now on keeps the lock if it outlives us.
    pub fn share_with_children(&self) -> io::Result<()> {
        if IS_SHARING.load(Ordering::Relaxed) {
            fcntl_setfd(&self.0, FdFlags::empty())?;
        }
        Ok(())
    }

    /// Calls `give_way` whenever another command [asks](Self::ask_to_give_way) for that.
    pub async fn listen(&self, give_way: impl Fn()) -> io::Result<Infallible> {
        self.0.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(self.0.try_clone()?)?;
        loop {
            let (mut asker, _) = listener.accept().await?;
            give_way();
            let _asker_has_left = asker.write_u8(1).await;
        }
    }

    /// Returns whether the lock will soon be free: its holder listens, or is dead and has left it to a child.
    pub async fn ask_to_give_way(name: &str) -> io::Result<bool> {
        let Ok(mut holder) = linux::connect_to_name(name).await else { return Ok(false) };
        let maker = holder.peer_cred()?.pid().and_then(Pid::from_raw);
        if maker.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            return Ok(true);
        }
        Ok(matches!(tokio::time::timeout(ANSWER_TIME, holder.read_u8()).await, Ok(Ok(_))))
    }
}
