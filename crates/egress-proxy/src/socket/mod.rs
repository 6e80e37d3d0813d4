//! The sockets of tunnels, forwards and published ports.

mod io_traits;
mod poller;

use std::future::poll_fn;
use std::io::{self, ErrorKind::WouldBlock};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, acceptfrom_with,
    connect, recv, send, shutdown, socket_with, sockopt,
};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::coop;

use self::poller::Poller;
pub(crate) use self::poller::Way;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

/// A stream socket, TCP or Unix, for a runtime with one thread.
pub struct Socket {
    descriptor: OwnedFd,
    poller: Arc<Poller>,
}

impl Socket {
    /// `descriptor` must be non-blocking.
    pub(crate) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self { descriptor, poller: Poller::current()? })
    }

    pub async fn connect(address: SocketAddrV4) -> io::Result<Self> {
        let socket = Self::new(socket_with(AddressFamily::INET, SocketType::STREAM, FLAGS, None)?)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        match connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        socket.poller.await_both(socket.as_fd())?;
        poll_fn(|context| socket.poll_ready(Way::Write, context)).await?;
        if socket.poller.may_have_failed(socket.as_fd()) {
            sockopt::socket_error(&socket)??;
        }
        Ok(socket)
    }

    pub(crate) async fn accept(&self) -> io::Result<(Self, SocketAddr)> {
        let accept = || Ok(acceptfrom_with(self, FLAGS)?);
        let (descriptor, peer) =
            poll_fn(|context| self.poll_call(Way::Read, context, accept)).await?;
        // An `accept` that finds nobody makes a socket first, and so costs more than asking.
        if !self.is_ready_now(Way::Read) {
            self.exhausted(Way::Read);
        }
        let client = Self { descriptor, poller: Arc::clone(&self.poller) };
        Ok((client, peer.ok_or(Errno::NOTCONN)?.try_into()?))
    }

    pub(crate) fn to_tcp_stream(&self) -> io::Result<TcpStream> {
        TcpStream::from_std(self.descriptor.try_clone()?.into())
    }

    /// Waits for a byte, which stays unread. `false` if the peer leaves first.
    pub(crate) async fn sends_more(&self) -> bool {
        let peek = || Ok(recv(self, &mut [0], RecvFlags::PEEK)?.0);
        matches!(poll_fn(|context| self.poll_call(Way::Read, context, peek)).await, Ok(1..))
    }

    /// Each success uses up part of the task's turn.
    pub(crate) fn poll_ready(&self, way: Way, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let turn = ready!(coop::poll_proceed(context));
        let outcome = ready!(self.poller.poll_ready(self.as_fd(), way, context));
        turn.made_progress();
        Poll::Ready(outcome)
    }

    /// Makes `call` whenever the socket is ready, until it does not block.
    pub(crate) fn poll_call<T>(
        &self,
        way: Way,
        context: &mut Context<'_>,
        mut call: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            ready!(self.poll_ready(way, context))?;
            match call() {
                Err(error) if error.kind() == WouldBlock => self.exhausted(way),
                outcome => return Poll::Ready(outcome),
            }
        }
    }

    /// Asks the kernel. If that fails, the call that follows will tell.
    pub(crate) fn is_ready_now(&self, way: Way) -> bool {
        let wanted = if way == Way::Read { PollFlags::IN } else { PollFlags::OUT };
        poll(&mut [PollFd::new(self, wanted)], Some(&Timespec::default())) != Ok(0)
    }

    /// Reads without waiting. Nothing stands for the end of the stream.
    pub(crate) fn receive<'a>(&self, buffer: &'a mut [MaybeUninit<u8>]) -> io::Result<&'a [u8]> {
        let ((bytes, unused), _) = recv(self, buffer, RecvFlags::empty())?;
        self.note_read(bytes.len(), unused.len());
        Ok(bytes)
    }

    /// Writes without waiting.
    pub(crate) fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(self, bytes, SendFlags::NOSIGNAL)?)
    }

    pub(crate) fn end_output(&self) -> io::Result<()> {
        Ok(shutdown(self, Shutdown::Write)?)
    }

    /// For a reader that waits for something else first.
    pub(crate) fn ignore_input(&self) {
        self.poller.ignore_input(self.as_fd());
    }

    /// Closing it then discards what the kernel has queued.
    pub(crate) fn reset_on_close(&self) -> io::Result<()> {
        Ok(sockopt::set_socket_linger(self, Some(Duration::ZERO))?)
    }

    /// A short read has emptied the socket, which saves the call that would say so. But one also
    /// stops at urgent data.
    fn note_read(&self, filled: usize, unused: usize) {
        if filled > 0 && unused > 0 && !self.poller.has_had_urgent_data(self.as_fd()) {
            self.exhausted(Way::Read);
        }
    }

    fn exhausted(&self, way: Way) {
        self.poller.exhausted(self.as_fd(), way);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl TryFrom<TcpStream> for Socket {
    type Error = io::Error;

    fn try_from(stream: TcpStream) -> io::Result<Self> {
        Self::new(stream.into_std()?.into())
    }
}

impl TryFrom<UnixStream> for Socket {
    type Error = io::Error;

    fn try_from(stream: UnixStream) -> io::Result<Self> {
        Self::new(stream.into_std()?.into())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.poller.forget(self.descriptor.as_fd());
    }
}
