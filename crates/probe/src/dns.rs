//! One direct look-up, as a client that ignores the proxy would make it.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wire::egress::SINK_MARK;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lookup {
    /// NXDOMAIN with the mark of the sink in `egress`, so the query went no further.
    Sunk,
    /// Some other resolver replied, with this response code.
    Answered {
        code: u8,
    },
    Silence,
}

const NXDOMAIN: u8 = 3;
/// The query passes through the engine, which may be busy. The sink itself answers at once.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn look_up(name: &str) -> io::Result<Lookup> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect((resolver()?, 53))?;
    socket.send(&query(name))?;
    let mut reply = [0; 1500];
    match socket.recv(&mut reply) {
        Ok(length) => classify(&reply[..length]).ok_or_else(|| crate::unreadable("the DNS reply")),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Lookup::Silence),
        Err(error) => Err(error),
    }
}

pub(crate) fn resolver() -> io::Result<Ipv4Addr> {
    crate::read("/etc/resolv.conf")?
        .lines()
        .find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())
        .ok_or_else(|| crate::unreadable("/etc/resolv.conf"))
}

/// One question, for an IPv4 address, with recursion desired.
pub(crate) fn query(name: &str) -> Vec<u8> {
    let mut packet = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        packet.push(label.len() as u8);
        packet.extend(label.as_bytes());
    }
    packet.extend([0, 0, 1, 0, 1]);
    packet
}

fn classify(reply: &[u8]) -> Option<Lookup> {
    let code = reply.get(3)? & 0x0f;
    let marked = reply.windows(SINK_MARK.len()).any(|window| window == SINK_MARK);
    Some(if code == NXDOMAIN && marked { Lookup::Sunk } else { Lookup::Answered { code } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nxdomain_from_another_resolver_is_not_the_sink() {
        let mut reply = query("a.invalid");
        reply[3] = NXDOMAIN;
        assert_eq!(classify(&reply), Some(Lookup::Answered { code: NXDOMAIN }));
        reply.extend(SINK_MARK);
        assert_eq!(classify(&reply), Some(Lookup::Sunk));
        assert_eq!(classify(&reply[..3]), None);
    }
}
