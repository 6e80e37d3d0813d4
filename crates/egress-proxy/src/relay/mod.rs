//! Moves bytes both ways between two sockets, and holds no buffer or pipe while nothing moves.

mod flow;
mod pipe;
mod socket;

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;

use egress_policy::{Filter, Unfiltered};
use tokio::time::{Instant, sleep_until};
use wire::audit::TunnelEnd;

use self::flow::Flow;
pub use self::socket::Socket;
use crate::ProxyLimits;

#[derive(Debug, Default)]
pub struct Traffic {
    /// Bytes from the side that connected.
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub half_closed: AtomicBool,
}

/// Runs until both directions have ended, one breaks, or the silence is too long. `first` goes to
/// `far` before anything else.
pub async fn relay(
    near: &impl Socket,
    far: &impl Socket,
    first: Vec<u8>,
    traffic: &Traffic,
    limits: &ProxyLimits,
) -> TunnelEnd {
    run(Flow::new(first), &mut Unfiltered, near, far, traffic, limits).await
}

/// The same, with `filter` on what `near` sends.
pub async fn relay_through(
    filter: &mut impl Filter,
    near: &impl Socket,
    far: &impl Socket,
    traffic: &Traffic,
    limits: &ProxyLimits,
) -> TunnelEnd {
    run(Flow::new(Vec::new()), filter, near, far, traffic, limits).await
}

async fn run(
    mut outwards: Flow,
    filter: &mut impl Filter,
    near: &impl Socket,
    far: &impl Socket,
    traffic: &Traffic,
    limits: &ProxyLimits,
) -> TunnelEnd {
    let mut inwards = Flow::new(Vec::new());
    let mut inwards_first = false;
    let both = poll_fn(move |context| {
        // A busy direction uses up the task's turn, so they take turns at going first.
        inwards_first = !inwards_first;
        let (mut sent, mut received) = (false, false);
        for inward in [inwards_first, !inwards_first] {
            if inward {
                inwards.leaves_open = filter.has_refused();
                let flow = inwards.poll(context, far, near, &mut Unfiltered, &traffic.received);
                received = flow?.is_ready();
            } else {
                sent = outwards.poll(context, near, far, filter, &traffic.sent)?.is_ready();
            }
        }
        traffic.half_closed.store(sent || received, Relaxed);
        if sent && received { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
    });
    until_silent(both, traffic, limits).await
}

/// Ends `work` once `traffic` has stood still for too long.
pub async fn until_silent<Broken>(
    work: impl Future<Output = Result<(), Broken>>,
    traffic: &Traffic,
    limits: &ProxyLimits,
) -> TunnelEnd {
    let mut work = pin!(work);
    let mut seen = (0, false);
    let mut due = Instant::now() + limits.idle;
    let mut timer = pin!(sleep_until(due));
    poll_fn(|context| {
        if let Poll::Ready(outcome) = work.as_mut().poll(context) {
            return Poll::Ready(if outcome.is_ok() {
                TunnelEnd::Closed
            } else {
                TunnelEnd::Broken
            });
        }
        let half_closed = traffic.half_closed.load(Relaxed);
        let state = (traffic.sent.load(Relaxed) + traffic.received.load(Relaxed), half_closed);
        if state != seen {
            seen = state;
            due = Instant::now() + if half_closed { limits.half_closed } else { limits.idle };
        }
        // A timer that is merely early is left to fire, which saves resetting it for every packet.
        if due < timer.deadline() {
            timer.as_mut().reset(due);
        }
        while timer.as_mut().poll(context).is_ready() {
            if due <= timer.deadline() {
                return Poll::Ready(TunnelEnd::Idle);
            }
            timer.as_mut().reset(due);
        }
        Poll::Pending
    })
    .await
}
