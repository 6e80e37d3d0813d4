//! The thread that talks to the API server. `manage` may keep its own busy for long, and a lease must be
//! renewed meanwhile, and given back even once that thread's runtime has ended.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{future, thread};

use anyhow::Result;
use tokio::runtime::{Builder, Handle};
use tokio_util::task::AbortOnDropHandle;

/// For a last request. What it leaves undone expires, or is left to `gc`.
const FAREWELL: Duration = Duration::from_secs(2);

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime starts");
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(future::pending::<()>()));
    handle
});

/// The work ends if this future is dropped.
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    spawn(work).await?
}

pub(crate) fn spawn<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(RUNTIME.spawn(work))
}

pub(crate) fn detach(work: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.spawn(work);
}

/// For a `drop`, on any thread but that one. It blocks, but not for long.
pub(crate) fn finish(work: impl Future<Output = Result<()>> + Send + 'static) {
    let (done, wait) = mpsc::channel();
    RUNTIME.spawn(async move { done.send(work.await.is_ok()) });
    let _goes_on_without_us = wait.recv_timeout(FAREWELL);
}
