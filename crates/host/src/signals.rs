//! The signals that ask this program to end.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// From this call on they no longer end the program. The future gives the first that comes.
pub fn stop_requested() -> io::Result<impl Future<Output = SignalKind> + Send> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let [first, second, third] = kinds.map(signal);
    let (mut first, mut second, mut third) = (first?, second?, third?);
    Ok(async move {
        tokio::select! {
            _ = first.recv() => kinds[0],
            _ = second.recv() => kinds[1],
            _ = third.recv() => kinds[2],
        }
    })
}

/// Cancelled when this process is asked to end.
pub fn on_termination() -> io::Result<CancellationToken> {
    let ending = CancellationToken::new();
    let (requested, canceller) = (stop_requested()?, ending.clone());
    tokio::spawn(async move {
        requested.await;
        canceller.cancel();
    });
    Ok(ending)
}
