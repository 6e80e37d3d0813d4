//! The session with which a one-off's container ends. In a pod it cannot be PID 1's own stdin and
//! stdout, since the node logs those.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// For a client that was killed before it came. A live one may be waiting for another container.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Owner(watch::Sender<Stage>);

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Stage {
    #[default]
    Awaited,
    Here,
    Gone,
}

/// The owner is gone when this is dropped.
pub struct Stay<'a>(&'a Owner);

impl Owner {
    pub fn arrive(&self) -> Stay<'_> {
        self.0.send_replace(Stage::Here);
        Stay(self)
    }

    /// Returns once it has left, or has failed to come.
    pub async fn absence(&self) {
        let mut stage = self.0.subscribe();
        if timeout(PATIENCE, stage.wait_for(|stage| *stage != Stage::Awaited)).await.is_ok() {
            let _ = stage.wait_for(|stage| *stage == Stage::Gone).await;
        }
    }
}

impl Drop for Stay<'_> {
    fn drop(&mut self) {
        self.0.0.send_replace(Stage::Gone);
    }
}
