//! How a session gets from the platform's `exec` to PID 1.
//!
//! The platform starts the relay under a user that no app can have. It hands its stdin and stdout to
//! PID 1 over a socket and waits, so no byte is copied twice.
//!
//! The relay proves its user with a pipe, which belongs to whoever made it. A socket's peer would not
//! do: gVisor names the caller itself, and between containers it has no process. PID 1 took the
//! socket's name before any app ran and keeps it for life. In a pod, each end also gives a secret of
//! the [`Entrance`].

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::task::{AbortHandle, spawn_local};
use wire::layout::PADDOCK_UID;
use wire::lending::{self, send};
use wire::pod::Entrance;

use crate::sessions;
use crate::state::Init;

const PATIENCE: Duration = Duration::from_secs(10);
/// Connections that have proved nothing yet. The app can make any number, so the oldest go.
const MAX_STRANGERS: usize = 256;
const REFUSAL: &[u8] = b"!";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Errand {
    Session,
    /// A session with which the container ends.
    Own,
    /// Nothing more is sent, and the connection ends with PID 1.
    Watch,
}

/// The relay's end.
pub fn run(entrance: &Entrance, errand: Errand) -> Result<()> {
    // The platform may start a relay a moment before PID 1 listens.
    let began = Instant::now();
    let mut socket = loop {
        match knock(entrance, errand) {
            Ok(Some(socket)) => break socket,
            Ok(None) if began.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(2)),
            outcome => break outcome?.context("cannot reach the supervisor")?,
        }
    };
    send(&socket, &[0], &[rustix::stdio::stdin(), rustix::stdio::stdout()])
        .and_then(|()| socket.read(&mut [0]))
        .context("the supervisor refused the session")?;
    Ok(())
}

/// A connection on which each end has shown who it is. `None` if nobody answers yet.
pub fn knock(entrance: &Entrance, errand: Errand) -> Result<Option<UnixStream>> {
    let (proof, _) = io::pipe()?;
    let Ok(mut socket) = UnixStream::connect_addr(&address(entrance)?) else { return Ok(None) };
    let expected = welcome(entrance);
    let mut answer = vec![0; expected.len()];
    if send(&socket, &[&[errand as u8], entrance.password.as_bytes()].concat(), &[proof.as_fd()])
        .is_err()
        || socket.read_exact(&mut answer).is_err()
    {
        return Ok(None);
    }
    ensure!(answer != REFUSAL.repeat(answer.len()), "the supervisor refused the session");
    ensure!(answer == expected, "the listener is not the supervisor");
    Ok(Some(socket))
}

/// The end in PID 1. Returns only if it cannot listen.
pub async fn accept(init: &Rc<Init>) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address(&init.entrance())?)?;
    listener.set_nonblocking(true)?;
    // Never closed, so the name is not free while PID 1 is on its way out.
    let listener = Box::leak(Box::new(tokio::net::UnixListener::from_std(listener)?));
    let mut strangers = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors or memory, which may pass.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        strangers.push_back(spawn_local(greet(init.clone(), socket)).abort_handle());
        if strangers.len() > MAX_STRANGERS {
            strangers.pop_front().inspect(AbortHandle::abort);
        }
    }
}

async fn greet(init: Rc<Init>, mut socket: tokio::net::UnixStream) -> io::Result<()> {
    let (words, [proof]) = receive(&socket).await?;
    let (entrance, errand) = (init.entrance(), words.first().copied().unwrap_or_default());
    let welcome = welcome(&entrance);
    if !is_the_relays_pipe(&proof)? || words.get(1..) != Some(entrance.password.as_bytes()) {
        return socket.write_all(&REFUSAL.repeat(welcome.len())).await;
    }
    // No longer a stranger's task, which may be aborted.
    spawn_local(async move {
        socket.write_all(&welcome).await?;
        if errand == Errand::Watch as u8 {
            return socket.read_u8().await.map(drop);
        }
        let (_, [input, output]) = receive(&socket).await?;
        let _owner = (errand == Errand::Own as u8).then(|| init.owner.arrive());
        sessions::serve(&init, input, output).await
    });
    Ok(())
}

/// An image can hold a named pipe of any owner, but that lies on another device than ours. Under
/// gVisor the app can get a mere path to the relay's pipe, through `/proc`.
fn is_the_relays_pipe(proof: &OwnedFd) -> io::Result<bool> {
    let (theirs, ours) = (fstat(proof)?, fstat(io::pipe()?.0)?);
    Ok(FileType::from_raw_mode(theirs.st_mode) == FileType::Fifo
        && theirs.st_dev == ours.st_dev
        && theirs.st_uid == PADDOCK_UID
        && !fcntl_getfl(proof)?.contains(OFlags::PATH))
}

fn welcome(entrance: &Entrance) -> Vec<u8> {
    format!("{}\n", entrance.answer).into_bytes()
}

/// Abstract, so it needs no writable folder.
fn address(entrance: &Entrance) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("paddock-supervisor-{}", entrance.number))
}

async fn receive<const N: usize>(
    socket: &tokio::net::UnixStream,
) -> io::Result<(Vec<u8>, [OwnedFd; N])> {
    socket.async_io(Interest::READABLE, || lending::receive(socket)).await
}
