//! How an app with no network reaches `egress`.
//!
//! A socket stays in the network in which it was made, whoever holds it. So before the release, the
//! supervisor makes some and sends them to `egress`, which then listens on the app's own loopback.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socket_with,
};

/// Where `egress` waits for the sockets. It is gone before any app runs.
pub const MEETING_POINT: &str = "/.paddock/control/.sockets";

/// Files of the control volume that `egress` fills, each with the path at which the app has it.
pub const NAME_FILES: [(&str, &str); 2] =
    [(".etc-hosts", "/etc/hosts"), (".etc-resolv.conf", "/etc/resolv.conf")];

const MAX_DESCRIPTORS: usize = 3;

/// Those on which `egress` serves an app. None is bound yet.
pub struct AppSockets {
    pub proxy: OwnedFd,
    pub transparent: OwnedFd,
    pub dns: OwnedFd,
}

impl AppSockets {
    /// In the caller's network.
    pub fn new() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let open = |kind| socket_with(AddressFamily::INET, kind, flags, None);
        Ok(Self {
            proxy: open(SocketType::STREAM)?,
            transparent: open(SocketType::STREAM)?,
            dns: open(SocketType::DGRAM)?,
        })
    }

    pub fn send(self, link: impl AsFd) -> io::Result<()> {
        send(link, &[0], &[self.proxy.as_fd(), self.transparent.as_fd(), self.dns.as_fd()])
    }

    pub fn receive(link: impl AsFd) -> io::Result<Self> {
        let (_, [proxy, transparent, dns]) = receive(link)?;
        Ok(Self { proxy, transparent, dns })
    }
}

/// One message on a Unix socket, with descriptors.
pub fn send(link: impl AsFd, words: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(descriptors));
    Ok(sendmsg(link, &[IoSlice::new(words)], &mut rights, SendFlags::NOSIGNAL).map(drop)?)
}

/// Never waits, and fails unless the message has exactly `N` descriptors.
pub fn receive<const N: usize>(link: impl AsFd) -> io::Result<(Vec<u8>, [OwnedFd; N])> {
    let mut words = [0; 256];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let received = recvmsg(link, &mut [IoSliceMut::new(&mut words)], &mut rights, flags)?;
    let descriptors: Vec<_> = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    let descriptors = descriptors.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    Ok((words[..received.bytes].to_vec(), descriptors))
}
