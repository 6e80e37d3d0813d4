//! When work in a one-off must end, by our own clock. `manage extend` may move it at any time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Session;

pub struct WorkDeadline {
    session: Session,
    at_first: Instant,
    /// The sandbox's own at first, in Unix seconds. Its clock may differ from ours.
    theirs_at_first: u64,
    seconds_added: AtomicU64,
}

impl WorkDeadline {
    pub fn new(session: Session, at_first: Instant, theirs_at_first: u64) -> Self {
        Self { session, at_first, theirs_at_first, seconds_added: AtomicU64::new(0) }
    }

    /// The time left. It asks the sandbox before it says that no more than `span` is.
    pub async fn left_beyond(&self, span: Duration) -> Duration {
        if self.left() <= span
            && let Ok(status) = self.session.status().await
        {
            let added = status.deadline.saturating_sub(self.theirs_at_first);
            self.seconds_added.store(added, Ordering::Relaxed);
        }
        self.left()
    }

    /// Without a deadline it never returns.
    pub async fn reached(deadline: Option<&Self>) {
        let Some(deadline) = deadline else { return std::future::pending().await };
        while !deadline.left_beyond(Duration::ZERO).await.is_zero() {
            sleep(deadline.left()).await;
        }
    }

    fn left(&self) -> Duration {
        let added = Duration::from_secs(self.seconds_added.load(Ordering::Relaxed));
        let left = self.at_first.saturating_duration_since(Instant::now()).saturating_add(added);
        left.saturating_sub(self.at_first.elapsed())
    }
}
