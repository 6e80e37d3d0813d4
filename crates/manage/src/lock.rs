//! Keeps commands on this machine from changing one thing at once, whichever users run them.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Pid, test_kill_process};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::engine::Engine;
use crate::spec::InstanceName;
use crate::ui::Progress;

const ANSWER_TIME: Duration = Duration::from_millis(500);

/// A name in the abstract socket namespace, which the kernel frees however its holder ends.
pub(crate) struct Lock(UnixListener);

impl Lock {
    /// Children inherit this one, so that a Compose that outlives a killed `manage` keeps it.
    pub(crate) async fn instance(engine: &Engine, name: &InstanceName) -> Result<Self> {
        let lock = Self::acquire(engine, &name.project()).await?;
        fcntl_setfd(&lock.0, FdFlags::empty())?;
        Ok(lock)
    }

    pub(crate) async fn acquire(engine: &Engine, subject: &str) -> Result<Self> {
        let mut waiting = None;
        loop {
            if let Some(lock) = Self::try_acquire(engine, subject).await? {
                return Ok(lock);
            }
            waiting.get_or_insert_with(|| {
                Progress::start(format!("Waiting for another command on {subject}"))
            });
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Calls `give_way` whenever another command [asks](Self::ask_to_give_way) for that.
    pub(crate) async fn listen(&self, give_way: impl Fn()) -> io::Result<Infallible> {
        self.0.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(self.0.try_clone()?)?;
        loop {
            let (mut asker, _) = listener.accept().await?;
            give_way();
            let _asker_has_left = asker.write_u8(1).await;
        }
    }

    /// Returns whether the instance's lock is held by something that makes containers, and will
    /// soon let go: a `start` that gives way, or a Compose that has outlived one.
    pub(crate) async fn ask_to_give_way(engine: &Engine, name: &InstanceName) -> Result<bool> {
        let path = format!("\0{}", socket_name(engine, &name.project()).await?);
        let Ok(mut holder) = UnixStream::connect(path).await else { return Ok(false) };
        let maker = holder.peer_cred()?.pid().and_then(Pid::from_raw);
        if maker.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            return Ok(true);
        }
        Ok(matches!(tokio::time::timeout(ANSWER_TIME, holder.read_u8()).await, Ok(Ok(_))))
    }

    pub(crate) async fn try_acquire(engine: &Engine, subject: &str) -> Result<Option<Self>> {
        let name = socket_name(engine, subject).await?;
        match UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            bound => io::Result::map(bound, |listener| Some(Self(listener))).context("cannot lock"),
        }
    }
}

async fn socket_name(engine: &Engine, subject: &str) -> Result<String> {
    let engine_id = engine.info().await?.id.as_deref().unwrap_or_default();
    Ok(format!("paddock-{:.32x}", Sha256::digest(format!("{engine_id} {subject}"))))
}
