//! What `verify` has announced over the control channel, and is therefore not the app's doing.
//!
//! Each announcement covers one denial, exactly as it was announced. An app that copies a probe
//! makes two, of which one is recorded.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use egress_policy::Hostname;
use wire::audit::{Subject, Verdict};
use wire::egress::Probe;

use crate::lock;

/// With the number of each one's [`Announcer`].
#[derive(Default, Clone)]
pub struct ExpectedProbes(Arc<Mutex<Vec<(u64, Probe)>>>);

/// What it has announced ends with it.
pub struct Announcer {
    number: u64,
    expected: ExpectedProbes,
}

impl ExpectedProbes {
    pub fn announcer(&self) -> Announcer {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Announcer { number: NEXT.fetch_add(1, Relaxed), expected: self.clone() }
    }

    pub(super) fn take_denial(&self, subject: &Subject) -> bool {
        let is_it = |probe: &Probe| matches!(probe, Probe::Denial(any) if any.contains(subject));
        subject.verdict == Verdict::Denied && self.take(is_it).is_some()
    }

    /// The host that `asked` stands for.
    pub(crate) fn take_rehearsal(&self, asked: &Hostname) -> Option<Hostname> {
        let is_it =
            |it: &Probe| matches!(it, Probe::Rehearsal { name, .. } if name == asked.as_str());
        let Probe::Rehearsal { host, .. } = self.take(is_it)? else { return None };
        host.parse().ok()
    }

    fn take(&self, is_it: impl Fn(&Probe) -> bool) -> Option<Probe> {
        lock(&self.0).extract_if(.., |(_, probe)| is_it(probe)).next().map(|(_, probe)| probe)
    }
}

impl Announcer {
    pub fn expect(&self, probes: Vec<Probe>) {
        lock(&self.expected.0).extend(probes.into_iter().map(|probe| (self.number, probe)));
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        lock(&self.expected.0).retain(|(number, _)| *number != self.number);
    }
}
