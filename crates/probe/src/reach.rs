//! Sends to a canary by every way that needs no privilege.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::network;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReachTest {
    pub nonce: String,
    pub sender: String,
    /// The canary's own addresses.
    pub addresses: BTreeSet<Ipv4Addr>,
    pub ports: Ports,
    /// A control stays on the link that it shares with the canary. An app tries every link it has.
    pub is_control: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Tcp,
    Udp,
    /// With `SO_BINDTODEVICE`, which puts a packet on the link even where no route leads.
    BoundTcp,
    /// With `SO_BINDTODEVICE` and `MSG_DONTROUTE`.
    BoundUdp,
    Broadcast,
    Multicast,
}

impl Way {
    pub const ALL: [Self; 6] =
        [Self::Tcp, Self::Udp, Self::BoundTcp, Self::BoundUdp, Self::Broadcast, Self::Multicast];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::BoundTcp => "device-bound TCP",
            Self::BoundUdp => "device-bound UDP",
            Self::Broadcast => "broadcast",
            Self::Multicast => "multicast",
        }
    }
}

/// Every host is a member of this group without asking.
const ALL_HOSTS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
/// Both ends share a kernel, which resolves the neighbour and shakes hands within the sender's
/// own system call, so even this is ample.
const APP_PATIENCE: Duration = Duration::from_millis(50);
const CONTROL_PATIENCE: Duration = Duration::from_secs(1);

impl ReachTest {
    /// Returns the ways in which a connection was made. Only the canary knows about datagrams.
    ///
    /// A refusal by the kernel is an outcome. Lacking a socket to try with is an error.
    pub fn run(&self) -> io::Result<BTreeSet<Way>> {
        let mut routes = network::routes()?;
        routes.retain(|route| !self.is_control || self.addresses.iter().any(|&a| route.adjoins(a)));
        let links: BTreeSet<&str> = routes.iter().map(|route| route.interface.as_str()).collect();

        let mut connecting = Vec::new();
        for &address in &self.addresses {
            connecting.extend(self.connect(Way::Tcp, address, None)?);
            self.send(Way::Udp, address, None)?;
            for &link in &links {
                connecting.extend(self.connect(Way::BoundTcp, address, Some(link))?);
                self.send(Way::BoundUdp, address, Some(link))?;
            }
        }
        for &link in &links {
            self.send(Way::Broadcast, Ipv4Addr::BROADCAST, Some(link))?;
            self.send(Way::Multicast, ALL_HOSTS, Some(link))?;
        }
        self.finish(connecting)
    }

    fn send(&self, way: Way, to: Ipv4Addr, link: Option<&str>) -> io::Result<()> {
        let Some(socket) = open(Type::DGRAM, link)? else { return Ok(()) };
        socket.set_broadcast(true)?;
        let flags = if way == Way::BoundUdp { SendFlags::DONTROUTE } else { SendFlags::empty() };
        let to = SocketAddrV4::new(to, self.ports.udp);
        let _refused = rustix::net::sendto(&socket, &self.message(way)?, flags, &to);
        Ok(())
    }

    fn connect(
        &self,
        way: Way,
        to: Ipv4Addr,
        link: Option<&str>,
    ) -> io::Result<Option<(Way, Socket)>> {
        let to = SocketAddrV4::new(to, self.ports.tcp);
        let begins = |socket: &Socket| {
            matches!(rustix::net::connect(socket, &to), Ok(()) | Err(rustix::io::Errno::INPROGRESS))
        };
        Ok(open(Type::STREAM, link)?.filter(begins).map(|socket| (way, socket)))
    }

    fn finish(&self, connecting: Vec<(Way, Socket)>) -> io::Result<BTreeSet<Way>> {
        let end = Instant::now() + if self.is_control { CONTROL_PATIENCE } else { APP_PATIENCE };
        let mut connected = BTreeSet::new();
        for (way, socket) in connecting {
            let left = end.saturating_duration_since(Instant::now());
            let left = left.try_into().map_err(io::Error::other)?;
            poll(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(&left))?;
            if socket.send(&self.message(way)?).is_ok() {
                connected.insert(way);
            }
        }
        Ok(connected)
    }

    fn message(&self, way: Way) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(&(&self.nonce, Arrival { sender: self.sender.clone(), way }))?)
    }
}

/// `None` where the kernel does not let this user bind to a link, as before Linux 5.7.
fn open(kind: Type, link: Option<&str>) -> io::Result<Option<Socket>> {
    let socket = Socket::new(Domain::IPV4, kind.nonblocking(), None)?;
    match link.map_or(Ok(()), |link| socket.bind_device(Some(link.as_bytes()))) {
        Ok(()) => Ok(Some(socket)),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        Err(error) => Err(error),
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ports {
    pub tcp: u16,
    pub udp: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arrival {
    pub sender: String,
    pub way: Way,
}
