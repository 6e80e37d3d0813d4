//! Keeps commands on this machine from changing one thing at once, whichever users run them.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_setfd};
use sha2::{Digest, Sha256};

use crate::engine::Engine;
use crate::spec::InstanceName;
use crate::ui::Progress;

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

    pub(crate) async fn try_acquire(engine: &Engine, subject: &str) -> Result<Option<Self>> {
        let engine_id = engine.info().await?.id.as_deref().unwrap_or_default();
        let name = format!("paddock-{:.32x}", Sha256::digest(format!("{engine_id} {subject}")));
        match UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            bound => io::Result::map(bound, |listener| Some(Self(listener))).context("cannot lock"),
        }
    }
}
