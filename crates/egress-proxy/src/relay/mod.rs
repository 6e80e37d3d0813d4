//! Moves bytes both ways between two sockets, and holds no buffer while nothing moves.
//!
//! An idle connection's memory is mostly these futures. They are closures, since an `async fn`
//! keeps room for its arguments twice.

mod flow;
mod held;
mod pipe;
mod silence;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};

use egress_policy::{Filter, Unfiltered};

use self::flow::Flow;
pub use self::silence::{until_silent, until_silent_with};
use crate::socket::Socket;

#[derive(Debug, Default)]
pub struct Traffic {
    /// Bytes from the side that connected.
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub half_closed: AtomicBool,
}

struct Flows {
    outwards: Flow,
    inwards: Flow,
    inwards_first: bool,
}

/// Runs until both directions have ended or one breaks, and then the caller closes the sockets.
/// `first` goes to `far` before anything else.
pub fn relay(
    near: &Socket,
    far: &Socket,
    first: Vec<u8>,
    traffic: &Traffic,
) -> impl Future<Output = io::Result<()>> + Unpin {
    let mut flows = Flows::new(first);
    poll_fn(move |context| flows.poll(context, &mut Unfiltered, near, far, traffic))
}

/// The same, with `filter` on what `near` sends.
pub fn relay_through(
    filter: &mut impl Filter,
    near: &Socket,
    far: &Socket,
    traffic: &Traffic,
) -> impl Future<Output = io::Result<()>> + Unpin {
    let mut flows = Flows::new(Vec::new());
    poll_fn(move |context| flows.poll(context, filter, near, far, traffic))
}

impl Flows {
    fn new(first: Vec<u8>) -> Self {
        Self { outwards: Flow::new(first), inwards: Flow::new(Vec::new()), inwards_first: true }
    }

    fn poll(
        &mut self,
        context: &mut Context<'_>,
        filter: &mut impl Filter,
        near: &Socket,
        far: &Socket,
        traffic: &Traffic,
    ) -> Poll<io::Result<()>> {
        let Self { outwards, inwards, inwards_first } = self;
        // A busy direction uses up the task's turn, so they take turns at going first.
        *inwards_first = !*inwards_first;
        let (mut sent, mut received) = (false, false);
        for inward in [*inwards_first, !*inwards_first] {
            // The end of the second direction is told by the close that follows it.
            if inward {
                inwards.leaves_open = filter.has_refused() || outwards.has_finished();
                let flow = inwards.poll(context, far, near, &mut Unfiltered, &traffic.received);
                received = flow?.is_ready();
            } else {
                outwards.leaves_open = inwards.has_finished();
                sent = outwards.poll(context, near, far, filter, &traffic.sent)?.is_ready();
            }
        }
        traffic.half_closed.store(sent || received, Relaxed);
        if sent && received { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
