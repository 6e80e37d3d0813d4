use std::mem;
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering::Relaxed;

use wire::audit::{End, Event, Subject};

use crate::audit::Audit;
use crate::relay::Traffic;

/// An allowed connection in the audit. It leaves one closing record, even when cancelled.
pub struct Tunnel<'a> {
    pub traffic: Traffic,
    audit: &'a Audit,
    subject: Subject,
    end: End,
}

impl<'a> Tunnel<'a> {
    pub fn open(audit: &'a Audit, subject: Subject, address: Option<Ipv4Addr>) -> Self {
        audit.decision(subject.clone(), address);
        Self { traffic: Traffic::default(), audit, subject, end: End::Shutdown }
    }

    pub fn close(mut self, end: End) {
        self.end = end;
    }
}

impl Drop for Tunnel<'_> {
    fn drop(&mut self) {
        self.audit.record(Event::Close {
            subject: Subject { host: mem::take(&mut self.subject.host), ..self.subject },
            end: self.end,
            sent: self.traffic.sent.load(Relaxed),
            received: self.traffic.received.load(Relaxed),
        });
    }
}
