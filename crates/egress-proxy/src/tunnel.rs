use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};
use wire::audit::{AuditEvent, Reason, Subject, TunnelEnd};

use crate::audit::Audit;
use crate::refusal::Refusal;
use crate::relay::Traffic;

/// An open tunnel's bytes are recorded this soon if they are [`MANY_BYTES`], and else [`LATEST`].
const SOON: Duration = Duration::from_secs(1);
const MANY_BYTES: u64 = 1 << 20;
const LATEST: Duration = Duration::from_secs(30);

/// An allowed connection in the audit. It leaves one closing record, even when cancelled.
pub struct Tunnel<'a> {
    pub traffic: Traffic,
    /// The part of the bytes sent and received that the audit has.
    recorded: [AtomicU64; 2],
    audit: &'a Audit,
    subject: Subject,
    end: TunnelEnd,
}

impl<'a> Tunnel<'a> {
    /// Fails if the audit cannot record it, and tries to record that instead.
    pub async fn open(
        audit: &'a Audit,
        subject: Subject,
        address: Option<Ipv4Addr>,
    ) -> Result<Self, Refusal> {
        let refused = Subject::new(&*subject.host, subject.port, Reason::Unrecorded);
        let open = async {
            audit.require_room()?;
            audit.decision(subject.clone(), address);
            let (traffic, recorded) = Default::default();
            let mut tunnel = Self { traffic, recorded, audit, subject, end: TunnelEnd::Broken };
            audit.secure(&tunnel.subject.host).await?;
            tunnel.end = TunnelEnd::Shutdown;
            Ok(tunnel)
        };
        open.await.inspect_err(|_| audit.decision(refused, None))
    }

    /// Runs `work`, and records its bytes as they pass, so that a kill loses few of them. An idle
    /// tunnel has no timer. The caller pins `work`, or each tunnel would have room for it twice.
    pub async fn carry(&self, mut work: Pin<&mut impl Future<Output = TunnelEnd>>) -> TunnelEnd {
        let mut waiting: Option<(Instant, Pin<Box<Sleep>>)> = None;
        poll_fn(|context| {
            let outcome = work.as_mut().poll(context);
            while outcome.is_pending() && self.unrecorded() > 0 {
                let begin = || (Instant::now(), Box::pin(sleep(SOON)));
                let (since, timer) = waiting.get_or_insert_with(begin);
                if timer.as_mut().poll(context).is_pending() {
                    return Poll::Pending;
                }
                if self.unrecorded() >= MANY_BYTES || since.elapsed() >= LATEST {
                    self.record(TunnelEnd::Open);
                    waiting = None;
                } else {
                    timer.as_mut().reset(Instant::now() + SOON);
                }
            }
            outcome
        })
        .await
    }

    pub fn close(mut self, end: TunnelEnd) {
        self.end = end;
    }

    fn moved(&self) -> [u64; 2] {
        [&self.traffic.sent, &self.traffic.received].map(|bytes| bytes.load(Relaxed))
    }

    fn unrecorded(&self) -> u64 {
        let recorded = self.recorded.iter().map(|bytes| bytes.load(Relaxed));
        self.moved().iter().sum::<u64>() - recorded.sum::<u64>()
    }

    fn record(&self, end: TunnelEnd) {
        let moved = self.moved();
        let [sent, received] =
            [0, 1].map(|way| moved[way] - self.recorded[way].swap(moved[way], Relaxed));
        let event = AuditEvent::Close { subject: self.subject.clone(), end, sent, received };
        self.audit.record(event, u64::from(end != TunnelEnd::Open));
    }
}

impl Drop for Tunnel<'_> {
    fn drop(&mut self) {
        self.record(self.end);
    }
}
