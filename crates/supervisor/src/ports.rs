//! The app's TCP ports: which listen, when one answers, and a way in to those on its loopback.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{fs, io};

use session_protocol::{At, Failure, Loopback};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const DOCKER_DNS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub fn listening() -> Vec<SocketAddr> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let lines = tables.iter().flatten().flat_map(|table| table.lines());
    lines.filter_map(listener).filter(|address| address.ip() != DOCKER_DNS).collect()
}

/// The kernel gives no event for a new listener, so this tries again while somebody waits.
pub async fn reach(port: u16) -> TcpStream {
    let mut attempt = 0;
    loop {
        attempt += 1;
        let mut hosts = LOOPBACKS.to_vec();
        // An app may bind the container's own address alone. The table is slow to read.
        if attempt % 8 == 0 {
            hosts.extend(listening().iter().filter(|it| it.port() == port).map(SocketAddr::ip));
        }
        if let Ok(Ok(stream)) = timeout(Duration::from_secs(1), connect(&hosts, port)).await {
            return stream;
        }
        sleep(Duration::from_millis(attempt.min(25))).await;
    }
}

pub struct LoopbackRelay {
    listener: TcpListener,
    port: u16,
    peers: Vec<Ipv4Addr>,
}

impl LoopbackRelay {
    pub fn bind(
        Loopback { relay_port, port }: Loopback,
        peers: &[Ipv4Addr],
    ) -> Result<Self, Failure> {
        let bind = || {
            let listener = std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, relay_port))?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        Ok(Self { listener: bind().at(format!("port {relay_port}"))?, port, peers: peers.to_vec() })
    }

    pub fn start(self) {
        tokio::task::spawn_local(async move {
            loop {
                match self.listener.accept().await {
                    Ok((outer, peer)) if self.peers.iter().any(|it| peer.ip() == *it) => {
                        tokio::task::spawn_local(relay(outer, self.port));
                    }
                    Ok(_) => {}
                    // Out of descriptors or memory, which may pass.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        });
    }
}

async fn relay(mut outer: TcpStream, port: u16) -> io::Result<()> {
    let mut inner = connect(&LOOPBACKS, port).await?;
    outer.set_nodelay(true)?;
    inner.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut outer, &mut inner).await.map(drop)
}

async fn connect(hosts: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    for host in hosts {
        let Ok(stream) = TcpStream::connect((*host, port)).await else { continue };
        // With a port in the ephemeral range, a socket can connect to itself.
        if stream.local_addr()? != stream.peer_addr()? {
            return Ok(stream);
        }
        stream.set_zero_linger()?;
    }
    Err(io::ErrorKind::ConnectionRefused.into())
}

/// Reads a line such as `0: 0100007F:1435 00000000:0000 0A ...`.
fn listener(line: &str) -> Option<SocketAddr> {
    const LISTEN: &str = "0A";
    let mut fields = line.split_whitespace();
    let (host, port) = fields.nth(1)?.split_once(':')?;
    fields.nth(1).filter(|state| *state == LISTEN)?;
    let mut bytes = Vec::new();
    for word in host.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn listeners_are_found_and_connections_are_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        let found = super::listening();
        assert!(found.contains(&address));
        assert!(!found.contains(&client.local_addr().unwrap()));
    }
}
