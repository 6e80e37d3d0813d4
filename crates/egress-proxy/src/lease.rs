//! How a revocation reaches the tunnels of one host, and waits for them.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use slab::Slab;
use tokio::sync::watch;

use crate::lock;

/// Dropping it revokes its leases.
#[derive(Default)]
pub struct Lessor(Arc<Shared>);

/// Held by every tunnel from its check to its close.
pub struct Lease {
    shared: Arc<Shared>,
    key: usize,
}

#[derive(Default)]
struct Shared {
    holders: Mutex<Holders>,
    /// Nothing is ever sent: it is dropped with the last lease.
    alive: watch::Sender<()>,
}

#[derive(Default)]
struct Holders {
    is_revoked: bool,
    wakers: Slab<Waker>,
}

impl Lessor {
    pub fn lease(&self) -> Lease {
        let key = lock(&self.0.holders).wakers.insert(Waker::noop().clone());
        Lease { shared: Arc::clone(&self.0), key }
    }

    /// Revokes at once. The future ends when every lease has been dropped.
    pub fn revoke(self) -> impl Future<Output = ()> {
        let mut alive = self.0.alive.subscribe();
        drop(self);
        async move { alive.changed().await.unwrap_or_default() }
    }
}

impl Drop for Lessor {
    fn drop(&mut self) {
        let mut holders = lock(&self.0.holders);
        holders.is_revoked = true;
        holders.wakers.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

impl Lease {
    /// `None` once it is revoked, after which `work` is not polled again.
    pub fn covering<Work: Future + Unpin>(
        &self,
        mut work: Work,
    ) -> impl Future<Output = Option<Work::Output>> {
        poll_fn(move |context| {
            if self.poll_revoked(context).is_ready() {
                return Poll::Ready(None);
            }
            Pin::new(&mut work).poll(context).map(Some)
        })
    }

    fn poll_revoked(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut holders = lock(&self.shared.holders);
        holders.wakers[self.key].clone_from(context.waker());
        if holders.is_revoked { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.shared.holders).wakers.remove(self.key);
    }
}
