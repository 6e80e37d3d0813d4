//! The orderly end of a container that has no app, only commands.
//!
//! They get TERM, so that they leave no lock files. A client whose files would go with the
//! container may then still fetch them.

use std::time::Duration;

use session_protocol::{Control, End, Failure, FailureKind, Sender, Stream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use wire::layout::GRACE_SECONDS;

use crate::children::Children;
use crate::sys;

/// From TERM to KILL. Whoever stops a sandbox wants it quiet within a second.
const GRACE: Duration = Duration::from_millis(500);
const LOOK: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Shutdown {
    begun: watch::Sender<Option<End>>,
    /// Set once the processes are gone. Each client that lingers holds a receiver.
    quiet: watch::Sender<Option<End>>,
}

impl Shutdown {
    /// The first cause counts.
    pub fn begin(&self, cause: End) {
        self.begun.send_replace(self.cause().or(Some(cause)));
    }

    pub fn cause(&self) -> Option<End> {
        *self.begun.borrow()
    }

    pub fn has_lingerers(&self) -> bool {
        !self.quiet.is_closed()
    }

    /// Waits for the end to begin, and returns when the container may exit.
    pub async fn carry_out(&self, children: &Children) -> End {
        let cause = next(&mut self.begun.subscribe()).await;
        // At the deadline its keeper has sent these.
        if cause == End::Stopped {
            sys::kill(-1, libc::SIGTERM);
            sys::kill(-1, libc::SIGCONT);
        }
        let began = Instant::now();
        while !children.reap(None).none_left && began.elapsed() < GRACE {
            sleep(LOOK).await;
        }
        sys::kill(-1, libc::SIGKILL);
        self.quiet.send_replace(Some(cause));
        let _ = timeout(Duration::from_secs(GRACE_SECONDS), self.quiet.closed()).await;
        cause
    }

    /// Serves [`Linger`](session_protocol::Request::Linger).
    pub async fn linger(&self, output: &Sender, mut controls: mpsc::UnboundedReceiver<Control>) {
        let mut quiet = self.quiet.subscribe();
        let tell = async {
            let cause = serde_json::to_vec(&next(&mut quiet).await).unwrap_or_default();
            let _ = output.send(Stream::Stdout, &cause).await;
            std::future::pending().await
        };
        tokio::select! {
            () = tell => {}
            None = controls.recv() => {}
        }
    }
}

pub fn failure(cause: End) -> Failure {
    Failure::new(FailureKind::Ended, cause.to_string())
}

async fn next(watched: &mut watch::Receiver<Option<End>>) -> End {
    let cause = watched.wait_for(Option::is_some).await.ok().and_then(|cause| *cause);
    cause.expect("the sender lives as long as PID 1")
}
