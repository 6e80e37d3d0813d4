//! The client that is attached to the job.

use std::time::Duration;

use session_protocol::{Parting, Sender, Stream};
use tokio::sync::{Mutex, watch};

/// A terminal that takes nothing for this long is behind a dead connection. A pipe may be slow.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Watcher {
    /// The lock keeps a picture of the screen whole, and what follows it in order.
    output: Mutex<Sender>,
    pub has_screen: bool,
    parting: watch::Sender<Option<Parting>>,
}

impl Watcher {
    pub fn new(output: Sender, has_screen: bool) -> Self {
        Self { output: Mutex::new(output), has_screen, parting: watch::Sender::default() }
    }

    pub fn is_there(&self) -> bool {
        self.parting.borrow().is_none()
    }

    /// The first cause counts.
    pub fn dismiss(&self, why: Parting) {
        self.parting.send_modify(|parting| *parting = parting.or(Some(why)));
    }

    pub async fn dismissed(&self) -> Parting {
        let parting = self.parting.subscribe().wait_for(Option::is_some).await.map(|it| *it);
        parting.ok().flatten().expect("this holds the sender")
    }

    pub async fn send(&self, stream: Stream, data: &[u8]) {
        tokio::select! {
            biased;
            _ = self.dismissed() => {}
            _ = async { self.output.lock().await.send(stream, data).await } => {}
            () = tokio::time::sleep(PATIENCE), if self.has_screen => self.dismiss(Parting::Stalled),
        }
    }
}
