use std::future::pending;
use std::{io, thread};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    Stopped,
    Expired,
}

/// Completes on TERM or INT, and if `attached` when stdin ends. The handlers are in place when
/// this returns; without them PID 1 would ignore both signals.
pub fn stop_requested(attached: bool) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stdin_ended = attached.then(watch_stdin).transpose()?;
    Ok(async move {
        let detached = async {
            match stdin_ended {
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
fn watch_stdin() -> io::Result<oneshot::Receiver<()>> {
    let (open, ended) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        drop(open);
    })?;
    Ok(ended)
}
