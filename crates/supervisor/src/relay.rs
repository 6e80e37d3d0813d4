//! How a session gets from `docker exec` to PID 1.
//!
//! The engine starts the relay under a user that no app can have. It hands its stdin and stdout to
//! PID 1 over a socket and waits, so no byte is copied twice. Each end asks the kernel who the
//! other is.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};
use tokio::io::Interest;
use wire::layout::PADDOCK_UID;

use crate::sessions;
use crate::state::Init;

const PATIENCE: Duration = Duration::from_secs(10);

/// The relay's end.
pub fn run() -> Result<()> {
    let mut socket = connect().context("cannot reach the supervisor")?;
    ensure!(sockopt::socket_peercred(&socket)?.pid.is_init(), "the listener is not PID 1");

    let stdio = [rustix::stdio::stdin(), rustix::stdio::stdout()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&stdio));
    sendmsg(&socket, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL)
        .map_err(io::Error::from)
        .and_then(|_| socket.read(&mut [0]))
        .context("the supervisor refused the session")?;
    Ok(())
}

/// The end in PID 1. Returns only if it cannot listen.
pub async fn accept(init: &Rc<Init>) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address()?)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors or memory, which may pass.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if socket.peer_cred().is_ok_and(|peer| peer.uid() == PADDOCK_UID) {
            let init = init.clone();
            tokio::task::spawn_local(async move {
                let [input, output] = socket.async_io(Interest::READABLE, || take(&socket)).await?;
                sessions::serve(&init, input, output).await
            });
        }
    }
}

/// The engine may start a relay a moment before PID 1 listens.
fn connect() -> io::Result<UnixStream> {
    let (address, began) = (address()?, Instant::now());
    loop {
        match UnixStream::connect_addr(&address) {
            Err(_) if began.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(2)),
            result => return result,
        }
    }
}

/// Abstract, so it needs no writable folder, and apart for containers that share a network.
fn address() -> io::Result<SocketAddr> {
    let namespace = fs::metadata("/proc/self/ns/pid")?.ino();
    SocketAddr::from_abstract_name(format!("paddock-{namespace}"))
}

fn take(socket: &tokio::net::UnixStream) -> io::Result<[OwnedFd; 2]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors: Vec<_> = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    descriptors.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
}
