//! Files in the sandbox, outside the workspace, for what does not fit in a result.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::time::timeout;
use wire::layout::TEMP_DIR;

use crate::agent::AgentSandbox;

/// Beyond this, the files of earlier calls go.
const MAX_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Overflow {
    folder: String,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    sandbox: Weak<AgentSandbox>,
    count: u64,
    /// Each path with its size, the oldest first.
    kept: VecDeque<(String, usize)>,
}

impl Overflow {
    pub(super) fn new(is_instance: bool) -> Self {
        // An instance may have other servers, and what is on its disk outlasts it.
        let unique = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let folder = match is_instance {
            true => format!("/tmp/mcp-output-{unique:x}"),
            false => format!("{TEMP_DIR}/mcp-output"),
        };
        Self { folder, files: Mutex::default() }
    }

    /// Saves the named texts of one call, and returns the path of each that could be saved.
    pub(super) async fn save(
        &self,
        sandbox: &Arc<AgentSandbox>,
        texts: &[(&str, &[u8])],
    ) -> Vec<Option<String>> {
        let (session, mut files) = (sandbox.tools.session(), self.files.lock().await);
        files.sandbox = Arc::downgrade(sandbox);
        files.count += 1;
        let old = files.make_room(texts.iter().map(|(_, text)| text.len()).sum());
        // If this fails, so does the writing, or there was room after all.
        let _ = timeout(PATIENCE, session.remove(&old)).await;
        let mut paths = Vec::new();
        for (name, text) in texts {
            let path = format!("{}/{}-{name}.txt", self.folder, files.count);
            let written = timeout(PATIENCE, session.write_with_mode(&path, Some(0o600), *text));
            let saved = matches!(written.await, Ok(Ok(()))).then_some(path);
            files.kept.extend(saved.clone().map(|path| (path, text.len())));
            paths.push(saved);
        }
        paths
    }

    pub(super) async fn remove(&self) -> Result<()> {
        let Some(sandbox) = self.files.lock().await.sandbox.upgrade() else { return Ok(()) };
        timeout(PATIENCE, sandbox.tools.session().remove(std::slice::from_ref(&self.folder)))
            .await?
    }
}

impl Files {
    /// Returns the paths to remove. They are absolute.
    fn make_room(&mut self, wanted: usize) -> Vec<String> {
        let mut total = wanted + self.kept.iter().map(|(_, size)| size).sum::<usize>();
        let mut old = Vec::new();
        while total > MAX_BYTES
            && let Some((path, size)) = self.kept.pop_front()
        {
            total -= size;
            old.push(path);
        }
        old
    }
}
