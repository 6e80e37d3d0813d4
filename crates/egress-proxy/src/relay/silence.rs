//! The one timer of an open connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use tokio::time::{Instant, sleep_until};
use wire::audit::TunnelEnd;

use super::Traffic;
use crate::ProxyLimits;

/// Ends `work` once `traffic` has stood still for too long.
pub fn until_silent<Broken>(
    work: impl Future<Output = Result<(), Broken>> + Unpin,
    traffic: &Traffic,
    limits: &ProxyLimits,
) -> impl Future<Output = TunnelEnd> + Unpin {
    until_silent_with(work, traffic, limits, |_| None)
}

/// The same, and calls `chore` with the time after `work` has run, and at the time that it returns.
pub fn until_silent_with<Broken>(
    mut work: impl Future<Output = Result<(), Broken>> + Unpin,
    traffic: &Traffic,
    limits: &ProxyLimits,
    mut chore: impl FnMut(Instant) -> Option<Instant> + Unpin,
) -> impl Future<Output = TunnelEnd> + Unpin {
    let (mut seen_bytes, mut seen_half_closed) = (0, false);
    let mut due = Instant::now() + limits.idle;
    let mut timer = Box::pin(sleep_until(due));
    poll_fn(move |context| {
        if let Poll::Ready(outcome) = Pin::new(&mut work).poll(context) {
            return Poll::Ready(outcome.map_or(TunnelEnd::Broken, |()| TunnelEnd::Closed));
        }
        let now = Instant::now();
        let half_closed = traffic.half_closed.load(Relaxed);
        let bytes = traffic.sent.load(Relaxed) + traffic.received.load(Relaxed);
        if (bytes, half_closed) != (seen_bytes, seen_half_closed) {
            (seen_bytes, seen_half_closed) = (bytes, half_closed);
            due = now + if half_closed { limits.half_closed } else { limits.idle };
        }
        let mut next = |now| chore(now).map_or(due, |wanted| wanted.min(due));
        // A timer that is merely early is left to fire, which saves resetting it for every packet.
        let wanted = next(now);
        if wanted < timer.deadline() {
            timer.as_mut().reset(wanted);
        }
        loop {
            ready!(timer.as_mut().poll(context));
            if due <= timer.deadline() {
                return Poll::Ready(TunnelEnd::Idle);
            }
            timer.as_mut().reset(next(Instant::now()));
        }
    })
}
