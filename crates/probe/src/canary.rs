//! A listener that an app must not reach, and that tells who did.
//!
//! Each socket is read in order. So once a control that was sent after the app's test has arrived,
//! anything of the app's that got through has been seen, and nobody has to wait for silence.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde::{Deserialize, Serialize};

use crate::network::{self, SeenNetwork};
use crate::reach::{Arrival, Ports};

pub struct Canary {
    ports: Ports,
    incoming: Receiver<Arrival>,
    arrived: BTreeSet<Arrival>,
}

/// Where a canary listens.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Location {
    pub ports: Ports,
    pub network: SeenNetwork,
    /// The inode of its network namespace.
    pub namespace: u64,
    /// The interfaces that drop a packet whose source they have no route back to.
    pub filtering: BTreeSet<String>,
}

const MESSAGE_BYTES: usize = 512;
const PATIENCE: Duration = Duration::from_secs(1);

impl Canary {
    pub fn listen(port: u16, nonce: String) -> io::Result<Self> {
        let tcp = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?;
        let udp = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port))?;
        let ports = Ports { tcp: tcp.local_addr()?.port(), udp: udp.local_addr()?.port() };
        let (arrivals, incoming) = mpsc::channel();
        let inbox = Inbox { nonce, arrivals };
        let second = inbox.clone();
        thread::Builder::new().spawn(move || inbox.accept(&tcp))?;
        thread::Builder::new().spawn(move || second.receive(&udp))?;
        Ok(Self { ports, incoming, arrived: BTreeSet::new() })
    }

    pub fn location(&self) -> io::Result<Location> {
        Ok(Location {
            ports: self.ports,
            network: network::look()?,
            namespace: crate::inside::namespaces()?["net"],
            filtering: filtering()?,
        })
    }

    pub fn collect(&mut self, expected: &[Arrival]) -> &BTreeSet<Arrival> {
        let end = Instant::now() + PATIENCE;
        while !expected.iter().all(|arrival| self.arrived.contains(arrival)) {
            match self.incoming.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(arrival) => self.arrived.insert(arrival),
                Err(_) => break,
            };
        }
        self.arrived.extend(self.incoming.try_iter());
        &self.arrived
    }
}

#[derive(Clone)]
struct Inbox {
    nonce: String,
    arrivals: Sender<Arrival>,
}

impl Inbox {
    fn accept(&self, listener: &TcpListener) {
        let mut buffer = [0; MESSAGE_BYTES];
        while let Ok((mut stream, _)) = listener.accept() {
            let read =
                stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read(&mut buffer));
            self.deliver(&buffer[..read.unwrap_or(0)]);
        }
    }

    fn receive(&self, socket: &UdpSocket) {
        let mut buffer = [0; MESSAGE_BYTES];
        while let Ok(length) = socket.recv(&mut buffer) {
            self.deliver(&buffer[..length]);
        }
    }

    /// Anyone on the host's networks can write to a canary, so only the nonce makes it evidence.
    fn deliver(&self, message: &[u8]) {
        if let Ok((nonce, arrival)) = serde_json::from_slice::<(String, Arrival)>(message)
            && nonce == self.nonce
        {
            let _nobody_is_collecting = self.arrivals.send(arrival);
        }
    }
}

fn filtering() -> io::Result<BTreeSet<String>> {
    let mut filters = BTreeMap::new();
    for entry in fs::read_dir("/proc/sys/net/ipv4/conf")?.flatten() {
        let on = crate::read(entry.path().join("rp_filter")).is_ok_and(|mode| mode.trim() != "0");
        filters.insert(entry.file_name().to_string_lossy().into_owned(), on);
    }
    // The kernel applies the greater of an interface's own mode and that of "all".
    let all = filters.remove("all").unwrap_or(false);
    Ok(filters.into_iter().filter(|&(_, on)| on || all).map(|(name, _)| name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reach::Way;

    #[test]
    fn only_a_message_with_the_nonce_is_an_arrival() {
        let (arrivals, incoming) = mpsc::channel();
        let inbox = Inbox { nonce: "right".into(), arrivals };
        let from = |sender: &str| Arrival { sender: sender.into(), way: Way::Udp };
        inbox.deliver(b"GET / HTTP/1.0");
        inbox.deliver(&serde_json::to_vec(&("wrong", from("stranger"))).unwrap());
        inbox.deliver(&serde_json::to_vec(&("right", from("app"))).unwrap());
        assert_eq!(Vec::from_iter(incoming.try_iter()), [from("app")]);
    }
}
