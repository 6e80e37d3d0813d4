//! Tells a client that asked for it that a long call is alive.

use std::sync::Arc;
use std::time::Duration;

use report::text;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_MESSAGE: usize = 200;

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The end of the latest output.
    latest: Arc<watch::Sender<Vec<u8>>>,
}

impl Progress {
    pub(super) fn saw(&self, output: &[u8]) {
        let output = output.trim_ascii_end();
        let end = &output[output.len().saturating_sub(MAX_MESSAGE)..];
        if let Some(line) = end.rsplit(|byte| b"\r\n".contains(byte)).find(|it| !it.is_empty()) {
            self.latest.send_replace(line.to_vec());
        }
    }

    /// Returns once the last notification is written, so that none follows the result.
    pub(super) async fn report_during<T>(
        &self,
        call: impl Future<Output = T>,
        client: Peer<RoleServer>,
        token: Option<ProgressToken>,
    ) -> T {
        let Some(token) = token else { return call.await };
        let (began, ended) = (Instant::now(), CancellationToken::new());
        let report = async {
            while timeout(INTERVAL, ended.cancelled()).await.is_err() {
                let seconds = began.elapsed().as_secs() as f64;
                let mut note = ProgressNotificationParam::new(token.clone(), seconds);
                note.message = self.last_line();
                if client.notify_progress(note).await.is_err() {
                    break;
                }
            }
        };
        let call = async {
            let _ending = ended.drop_guard_ref();
            call.await
        };
        tokio::join!(call, report).0
    }

    fn last_line(&self) -> Option<String> {
        let line = text::without_colours(&String::from_utf8_lossy(&self.latest.borrow()));
        Some(text::printable(&line)).filter(|line| !line.is_empty())
    }
}
