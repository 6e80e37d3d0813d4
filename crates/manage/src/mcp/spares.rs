//! The server's own containers, each started before it is needed and removed in the background.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::agent::{AgentSandbox, HEAD_START, SandboxSource};

/// At the end, a spare that takes longer than this is still waiting for its image.
const PATIENCE: Duration = Duration::from_secs(10);

type Starting = JoinHandle<Result<AgentSandbox>>;

pub(super) struct Spares {
    source: Arc<SandboxSource>,
    next: Mutex<Option<Starting>>,
    removals: Mutex<Vec<JoinHandle<()>>>,
}

impl Spares {
    pub(super) fn new(source: Arc<SandboxSource>) -> Self {
        let first = (!source.is_instance()).then(|| start(&source, Duration::ZERO));
        Self { source, next: Mutex::new(first), removals: Mutex::default() }
    }

    /// The container that was started in advance, however old. None takes its place.
    pub(super) async fn take_last(&self) -> Option<AgentSandbox> {
        let next = self.next.lock().await.take();
        ready(next).await
    }

    /// A container that will last for `span`. Another starts in its place.
    pub(super) async fn take(&self, span: Duration) -> Result<AgentSandbox> {
        let next = self.next.lock().await.replace(start(&self.source, HEAD_START));
        match ready(next).await {
            Some(sandbox) if sandbox.will_last(span).await => return Ok(sandbox),
            Some(stale) => self.remove(Arc::new(stale)).await,
            None => {}
        }
        self.source.open().await
    }

    pub(super) async fn remove(&self, sandbox: Arc<AgentSandbox>) {
        let mut removals = self.removals.lock().await;
        removals.retain(|removal| !removal.is_finished());
        removals.push(tokio::spawn(async move {
            sleep(HEAD_START).await;
            sandbox.close().await;
        }));
    }

    pub(super) async fn close(&self) -> Result<()> {
        if let Ok(Some(sandbox)) = timeout(PATIENCE, self.take_last()).await {
            self.remove(Arc::new(sandbox)).await;
        }
        for removal in self.removals.lock().await.drain(..) {
            removal.await?;
        }
        Ok(())
    }
}

fn start(source: &Arc<SandboxSource>, delay: Duration) -> Starting {
    let source = source.clone();
    tokio::spawn(async move {
        sleep(delay).await;
        source.open().await
    })
}

/// It may have failed long ago. If the cause remains, the next attempt tells it.
async fn ready(spare: Option<Starting>) -> Option<AgentSandbox> {
    spare?.await.ok()?.ok()
}
