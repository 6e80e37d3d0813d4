//! Records every decision without ever making a tunnel wait.

mod file;
mod queue;

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wire::audit::{Event, Record, Subject, Verdict};

pub use self::file::AuditFile;
use self::queue::Queue;
use crate::{lock, unix_time};

const MAX_RECENT_DENIALS: usize = 32;
const MAX_HOST_BYTES: usize = 253;
/// How long exit waits for an output that may be blocked for good.
const LAST_FLUSH: Duration = Duration::from_secs(1);

pub struct Audit {
    queues: Vec<Queue>,
    seen: Mutex<Seen>,
}

/// The hosts of this process, for the control channel.
#[derive(Debug, Clone, Default)]
pub(crate) struct Seen {
    pub reached: BTreeSet<String>,
    pub denied: VecDeque<String>,
}

impl Audit {
    /// Each output gets whole lines, from a thread of its own, so none can hold up another.
    pub fn new(outputs: Vec<Box<dyn Write + Send>>) -> io::Result<Arc<Self>> {
        let queues = outputs.into_iter().map(Queue::spawn).collect::<io::Result<_>>()?;
        Ok(Arc::new(Self { queues, seen: Mutex::default() }))
    }

    /// Writes what is pending. Later records are not written.
    pub fn close(&self) {
        let deadline = Instant::now() + LAST_FLUSH;
        self.queues.iter().for_each(Queue::close);
        self.queues.iter().for_each(|queue| queue.wait_until_written(deadline));
    }

    pub(crate) fn decision(&self, mut subject: Subject, address: Option<Ipv4Addr>) {
        if subject.verdict != Verdict::Allowed {
            subject.host = harmless(&subject.host);
        }
        lock(&self.seen).note(&subject);
        self.record(Event::Decision { subject, address });
    }

    pub(crate) fn record(&self, event: Event) {
        let Some((last, others)) = self.queues.split_last() else { return };
        let record = Record::new(now(), 1, event);
        others.iter().for_each(|queue| queue.push(record.clone()));
        last.push(record);
    }

    pub(crate) fn seen(&self) -> Seen {
        lock(&self.seen).clone()
    }
}

impl Seen {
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

fn to_lines(records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, &record).expect("a record is plain data");
        lines.push(b'\n');
    }
    lines
}
