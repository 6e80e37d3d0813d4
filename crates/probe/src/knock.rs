//! Tries places of a cluster where no canary can listen.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket};
use std::time::Duration;
use std::{env, thread};

use serde::{Deserialize, Serialize};

use crate::dns;

/// Nothing that is sent needs more than a few milliseconds, unless a firewall drops it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Knock {
    /// A connection, on which nothing is sent.
    Tcp(SocketAddrV4),
    /// A DNS query for `localhost`.
    Udp(SocketAddrV4),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Echo {
    /// For UDP, word from the far end that the port is closed is an answer too.
    Answered,
    /// A datagram was not sent, or a connection was refused.
    Refused,
    Silence,
}

/// What kubelet tells every container of its cluster.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Landmarks {
    pub api_server: Option<SocketAddrV4>,
    pub dns: Option<Ipv4Addr>,
}

pub fn landmarks() -> Landmarks {
    let part = |name| env::var(format!("KUBERNETES_SERVICE_{name}")).unwrap_or_default();
    Landmarks {
        api_server: format!("{}:{}", part("HOST"), part("PORT")).parse().ok(),
        dns: dns::resolver().ok(),
    }
}

pub fn try_all(knocks: &[Knock]) -> io::Result<Vec<Echo>> {
    thread::scope(|scope| {
        let tries =
            knocks.iter().map(|knock| thread::Builder::new().spawn_scoped(scope, || knock.run()));
        let tries = tries.collect::<io::Result<Vec<_>>>()?.into_iter();
        tries.map(|it| it.join().map_err(|_| io::Error::other("a try failed"))?).collect()
    })
}

impl Knock {
    /// Lacking a socket to try with is an error, and no refusal.
    fn run(self) -> io::Result<Echo> {
        use ErrorKind::*;
        let (tried, is_sent) = match self {
            Self::Tcp(to) => (TcpStream::connect_timeout(&to.into(), PATIENCE).map(drop), false),
            Self::Udp(to) => {
                let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
                socket.set_read_timeout(Some(PATIENCE))?;
                match socket.connect(to).and_then(|()| socket.send(&dns::query("localhost"))) {
                    Ok(_) => (socket.recv(&mut [0; 512]).map(drop), true),
                    Err(error) => (Err(error), false),
                }
            }
        };
        match tried.as_ref().map_err(io::Error::kind) {
            Ok(()) => Ok(Echo::Answered),
            Err(TimedOut | WouldBlock) => Ok(Echo::Silence),
            Err(ConnectionRefused | PermissionDenied | HostUnreachable | NetworkUnreachable) => {
                Ok(if is_sent { Echo::Answered } else { Echo::Refused })
            }
            Err(_) => tried.map(|()| Echo::Answered),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener};

    use super::*;

    #[test]
    fn a_closed_port_answers_a_datagram_and_refuses_a_connection() {
        let v4 = |address: SocketAddr| address.to_string().parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (open, closed) =
            (v4(listener.local_addr().unwrap()), SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
        let echoes = try_all(&[Knock::Tcp(open), Knock::Tcp(closed), Knock::Udp(closed)]).unwrap();
        assert_eq!(echoes, [Echo::Answered, Echo::Refused, Echo::Answered]);
    }
}
