//! Reads an instance without getting in the way of the commands that change it.
//!
//! A page looks again whenever an instance changes, which is just when a command is at work on it. Where
//! no app runs, a look takes a helper, and that could keep `rm` from removing a volume.

use std::ops::Deref;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use backend::{Lock, SharedBackend};
use model::spec::{InstanceName, ServiceName};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::instance::Instance;

/// Enough for the page's other looks at the same instance.
const PATIENCE: Duration = Duration::from_secs(5);

/// An instance as the page last saw it in the list.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Seen {
    name: InstanceName,
    revision: String,
}

pub(super) struct Look {
    instance: Instance,
    /// Cancelled when `stop` waits for the look to end.
    pub(super) in_the_way: CancellationToken,
    _turn: Option<AbortOnDropHandle<()>>,
}

#[derive(Debug, thiserror::Error)]
#[error("another command is at work on it")]
pub(super) struct Busy;

impl Seen {
    /// It is [`Busy`] if it has changed since.
    pub(super) async fn look(&self, backend: &SharedBackend) -> Result<Look> {
        self.look_into(backend, None).await
    }

    /// The same for the files of one service, or of any that runs.
    pub(super) async fn look_into(
        &self,
        backend: &SharedBackend,
        service: Option<&ServiceName>,
    ) -> Result<Look> {
        let (began, mut turn) = (Instant::now(), None);
        loop {
            let instance = Instance::find(backend, &self.name).await?;
            ensure!(revision(&instance) == self.revision, Busy);
            let runs = service.map_or(instance.has_running_app(), |_| instance.is_running(service));
            if runs || turn.is_some() {
                let in_the_way = CancellationToken::new();
                let _turn = turn.map(|lock| keep(lock, in_the_way.clone()));
                return Ok(Look { instance, in_the_way, _turn });
            }
            turn = backend.try_lock(&self.name.project()).await?;
            if turn.is_none() {
                ensure!(began.elapsed() < PATIENCE, Busy);
                tokio::time::sleep(4 * backend.retry_pause()).await;
            }
        }
    }
}

impl Deref for Look {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

/// `stop` is told that the look ends soon, or it would leave its containers behind.
fn keep(lock: Box<dyn Lock>, in_the_way: CancellationToken) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(spawn_local(async move {
        let _cannot_listen = lock.give_way_when_asked(&in_the_way).await;
        std::future::pending().await
    }))
}

/// It changes when a container is made, starts, ends or goes.
pub(super) fn revision(instance: &Instance) -> String {
    let mut members = Vec::from_iter(instance.members().map(|it| (&it.id, it.running)));
    members.sort_unstable();
    format!("{:.16x}", Sha256::digest(format!("{members:?}")))
}
