//! Records every decision. A tunnel opens only while its records can be written, and the first
//! to each host only once its own is stored.

mod file;
mod probes;
mod queue;
mod tail;

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wire::audit::{AuditEvent, AuditRecord, Subject, Verdict};

pub use self::file::AuditFile;
pub use self::probes::{Announcer, ExpectedProbes};
use self::queue::{AuditOutput, Queue};
pub(crate) use self::tail::AuditTail;
use crate::refusal::Refusal;
use crate::{lock, unix_time};

const MAX_RECENT_DENIALS: usize = 32;
const MAX_HOST_BYTES: usize = 253;
/// How long exit waits for an output that may be blocked for good.
const LAST_FLUSH: Duration = Duration::from_secs(1);

pub struct Audit {
    pub probes: ExpectedProbes,
    /// The first is the one that tunnels depend on.
    queues: Vec<Queue>,
    /// The hosts that the stored audit is known to name. `None` without a stored audit.
    stored_hosts: Option<Mutex<BTreeSet<String>>>,
    seen: Mutex<SeenHosts>,
}

/// The hosts of this process, for the control channel.
#[derive(Debug, Clone, Default)]
pub(crate) struct SeenHosts {
    pub reached: BTreeSet<String>,
    pub denied: VecDeque<String>,
}

impl Audit {
    /// Each output gets whole lines, from a thread of its own, so none can hold up another. No
    /// tunnel opens while writes to the first one fail.
    pub fn new(outputs: Vec<Box<dyn Write + Send>>) -> io::Result<Arc<Self>> {
        let queues = outputs.into_iter().map(Queue::spawn).collect::<io::Result<_>>()?;
        Ok(Self::with(queues, None))
    }

    /// The file is the audit, and `copy` gets the same records.
    pub fn stored(file: AuditFile, copy: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let copy: Box<dyn Write + Send> = Box::new(copy);
        let queues = vec![Queue::spawn(file)?, Queue::spawn(copy)?];
        Ok(Self::with(queues, Some(Mutex::default())))
    }

    fn with(queues: Vec<Queue>, stored_hosts: Option<Mutex<BTreeSet<String>>>) -> Arc<Self> {
        let (probes, seen) = Default::default();
        Arc::new(Self { probes, queues, stored_hosts, seen })
    }

    /// Writes what is pending. Later records are not written.
    pub fn close(&self) {
        let deadline = Instant::now() + LAST_FLUSH;
        self.queues.iter().for_each(Queue::close);
        self.queues.iter().for_each(|queue| queue.wait_until_written(deadline));
    }

    pub(crate) fn decision(&self, mut subject: Subject, address: Option<Ipv4Addr>) {
        if self.probes.take_denial(&subject) {
            return;
        }
        if subject.verdict != Verdict::Allowed {
            subject.host = harmless(&subject.host);
        }
        lock(&self.seen).note(&subject);
        self.record(AuditEvent::Decision { subject, address }, 1);
    }

    pub(crate) fn require_room(&self) -> Result<(), Refusal> {
        if self.queues.first().is_some_and(Queue::is_failing) {
            return Err(Refusal::Unrecorded);
        }
        Ok(())
    }

    /// Waits until the stored audit names a host that was just allowed, so that not even a kill
    /// can hide where data went.
    pub(crate) async fn secure(&self, host: &str) -> Result<(), Refusal> {
        let Some(stored_hosts) = &self.stored_hosts else { return Ok(()) };
        if !lock(stored_hosts).contains(host) {
            if !self.queues[0].flush().await {
                return Err(Refusal::Unrecorded);
            }
            lock(stored_hosts).insert(host.to_owned());
        }
        Ok(())
    }

    pub(crate) fn record(&self, event: AuditEvent, count: u64) {
        let Some((last, others)) = self.queues.split_last() else { return };
        let record = AuditRecord::new(now(), count, event);
        others.iter().for_each(|queue| queue.push(record.clone()));
        last.push(record);
    }

    pub(crate) fn seen(&self) -> SeenHosts {
        lock(&self.seen).clone()
    }
}

impl AuditOutput for Box<dyn Write + Send> {
    fn put(&mut self, lines: &[u8]) -> io::Result<()> {
        self.write_all(lines).and_then(|()| self.flush())
    }
}

impl SeenHosts {
    fn note(&mut self, subject: &Subject) {
        let host = &subject.host;
        match subject.verdict {
            Verdict::Allowed if !self.reached.contains(host) => {
                self.reached.insert(host.clone());
            }
            Verdict::Denied if subject.names_a_host() => {
                self.denied.retain(|earlier| earlier != host);
                if self.denied.len() == MAX_RECENT_DENIALS {
                    self.denied.pop_front();
                }
                self.denied.push_back(host.clone());
            }
            _ => {}
        }
    }
}

/// The host is as the app sent it. Even a listed one has countless spellings, which must share a
/// row of the totals.
fn harmless(host: &str) -> String {
    let keep = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
    let shown = |byte| if keep(byte) { char::from(byte).to_ascii_lowercase() } else { '?' };
    host.bytes().take(MAX_HOST_BYTES).map(shown).collect()
}

fn now() -> u64 {
    unix_time().as_millis() as u64
}

fn to_lines(records: &[AuditRecord]) -> Vec<u8> {
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, record).expect("a record is plain data");
        lines.push(b'\n');
    }
    lines
}
