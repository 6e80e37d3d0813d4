use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use wire::audit::{AuditEvent, Reason, Subject, TunnelEnd};

use crate::ProxyLimits;
use crate::audit::Audit;
use crate::refusal::Refusal;
use crate::relay::{Traffic, until_silent_with};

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
    host: Box<str>,
    port: u16,
    reason: Reason,
    end: TunnelEnd,
}

impl<'a> Tunnel<'a> {
    /// Fails if the audit cannot record it, and tries to record that instead.
    pub async fn open(
        audit: &'a Audit,
        host: &str,
        port: u16,
        reason: Reason,
        address: Option<Ipv4Addr>,
    ) -> Result<Self, Refusal> {
        let open = async {
            audit.require_room()?;
            audit.decision(Subject::new(host, port, reason), address);
            let (traffic, recorded) = Default::default();
            let end = TunnelEnd::Broken;
            let mut tunnel =
                Self { traffic, recorded, audit, host: host.into(), port, reason, end };
            audit.secure(host).await?;
            tunnel.end = TunnelEnd::Shutdown;
            Ok(tunnel)
        };
        let refused = || Subject::new(host, port, Reason::Unrecorded);
        open.await.inspect_err(|_| audit.decision(refused(), None))
    }

    /// Runs `work` until it ends or is silent for too long, and records its bytes as they pass, so
    /// that a kill loses few of them.
    pub fn carry<Broken>(
        &self,
        work: impl Future<Output = Result<(), Broken>> + Unpin,
        limits: &ProxyLimits,
    ) -> impl Future<Output = TunnelEnd> + Unpin {
        let mut unrecorded_since = None;
        until_silent_with(work, &self.traffic, limits, move |now: Instant| {
            let patience = match self.unrecorded() {
                0 => return None,
                1..MANY_BYTES => LATEST,
                MANY_BYTES.. => SOON,
            };
            let due = *unrecorded_since.get_or_insert(now) + patience;
            if now < due {
                return Some(due);
            }
            self.record(TunnelEnd::Open);
            unrecorded_since = None;
            None
        })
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
        let subject = Subject::new(&*self.host, self.port, self.reason);
        let event = AuditEvent::Close { subject, end, sent, received };
        self.audit.record(event, u64::from(end != TunnelEnd::Open));
    }
}

impl Drop for Tunnel<'_> {
    fn drop(&mut self) {
        self.record(self.end);
    }
}
