//! File operations, as the app's user. Each runs on a thread, so that a slow one stalls no other.

mod content;
mod listing;
mod search;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde::Serialize;
use serde_json::{Value, json};
use session_protocol::archive;
use session_protocol::{
    At, Control, Failure, FailureKind, FileOperation, Receiver, Sender, Stream,
};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};

/// Threads count against the container's limit on processes.
static THREADS: Semaphore = Semaphore::const_new(16);

pub async fn run(
    path: PathBuf,
    operation: FileOperation,
    input: Receiver,
    output: Sender,
    mut controls: mpsc::UnboundedReceiver<Control>,
) -> Result<Value, Failure> {
    if let FileOperation::WatchedTree(query) = operation
        && let Some(version) = listing::watched_tree_at_once(&path, query)
    {
        return Ok(json!(version));
    }
    let permit = THREADS.acquire().await;
    let input = input.blocking(Handle::current());
    let mut output = output.blocking(Handle::current(), Stream::Stdout);
    let cancelled = Arc::new(AtomicBool::new(controls.is_closed()));
    let watched = cancelled.clone();
    let (finished, reply) = oneshot::channel();
    let work = move || {
        let _permit = permit;
        let job = FileJob { path: &path, output: &mut output, cancelled: &watched };
        let reply = job.perform(operation, input);
        let _ = finished.send(output.flush().at(&path).and(reply));
    };
    let no_thread = |_| Failure::new(FailureKind::Other, "the limit on processes is reached");
    thread::Builder::new().spawn(work).map_err(no_thread)?;
    tokio::select! {
        Ok(reply) = reply => reply,
        _ = controls.recv() => {
            cancelled.store(true, Ordering::Relaxed);
            Err(was_cancelled())
        }
    }
}

struct FileJob<'a> {
    path: &'a Path,
    output: &'a mut dyn Write,
    cancelled: &'a AtomicBool,
}

impl FileJob<'_> {
    fn perform(mut self, operation: FileOperation, input: impl Read) -> Result<Value, Failure> {
        let path = self.path;
        self.go_on()?;
        Ok(match operation {
            FileOperation::Stat => json!(listing::stat(path)?),
            FileOperation::List => json!(listing::list(&mut self)?),
            FileOperation::Tree => json!(listing::tree(&mut self)?),
            FileOperation::WatchedTree(query) => json!(listing::watched_tree(&mut self, query)?),
            FileOperation::Glob { pattern } => json!(search::glob(&mut self, &pattern)?),
            FileOperation::Grep(search) => json!(search::grep(&mut self, &search)?),
            FileOperation::Read => json!(content::read(path, self.output)?),
            FileOperation::Write { mode } => json!(content::write(path, mode, input)?),
            FileOperation::Edit { old, new, all } => json!(content::edit(path, &old, &new, all)?),
            FileOperation::Remove { paths } => json!(content::remove(path, &paths)?),
            FileOperation::Pack { only } => {
                json!(archive::pack(path, only.as_deref(), self.output)?)
            }
            FileOperation::Unpack => json!(archive::unpack(path, input)?),
        })
    }

    fn go_on(&self) -> Result<(), Failure> {
        if self.cancelled.load(Ordering::Relaxed) { Err(was_cancelled()) } else { Ok(()) }
    }

    /// Sends one item of a list.
    fn emit(&mut self, item: &impl Serialize) -> Result<(), Failure> {
        let mut line = serde_json::to_vec(item).at(self.path)?;
        line.push(b'\n');
        self.output.write_all(&line).at(self.path)
    }
}

fn was_cancelled() -> Failure {
    Failure::new(FailureKind::Other, "cancelled")
}
