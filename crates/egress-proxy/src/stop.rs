use std::fs::File;
use std::future::pending;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::{io, thread};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    Stopped,
    Expired,
}

/// Completes on TERM or INT, and when `read` has done with the `lifeline`: a named pipe, or `-` for
/// stdin. The handlers are in place when this returns; without them PID 1 would ignore both signals.
pub fn stop_requested(
    lifeline: Option<PathBuf>,
    read: impl FnOnce(&mut dyn BufRead) + Send + 'static,
) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let lifeline_ended = lifeline.map(|path| watch(path, read)).transpose()?;
    Ok(async move {
        let detached = async {
            match lifeline_ended {
                Some(ended) => drop(ended.await),
                None => pending().await,
            }
        };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = detached => {}
        }
    })
}

/// On a thread of our own, since the runtime would wait at exit for one of its own.
fn watch(
    lifeline: PathBuf,
    read: impl FnOnce(&mut dyn BufRead) + Send + 'static,
) -> io::Result<oneshot::Receiver<()>> {
    let (open, ended) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        if lifeline == Path::new("-") {
            read(&mut io::stdin().lock());
        } else if let Ok(pipe) = File::open(lifeline) {
            read(&mut BufReader::new(pipe));
        }
        drop(open);
    })?;
    Ok(ended)
}
