//! What a relay holds, and what it listens for, while its receiver does not read.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::pin::Pin;
use std::task::Waker;
use std::time::Duration;

use rustix::io::ioctl_fionread;
use rustix::net::sockopt::set_socket_send_buffer_size;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, socketpair};
use rustix::pipe::fcntl_getpipe_size;
use tokio::io::AsyncReadExt;
use tokio::task::{unconstrained, yield_now};
use tokio::time::timeout;

use super::*;

const PATIENCE: Duration = Duration::from_secs(30);

/// The tests share the process's one pipe and its budget.
static ALONE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// A sender with a full buffer, and a receiver with a tiny one.
struct Stall {
    sender: Socket,
    near: Socket,
    far: Socket,
    receiver: Socket,
    traffic: Traffic,
    sent: Vec<u8>,
}

impl Stall {
    fn new() -> Self {
        let ((sender, near), (far, receiver)) = (pair(), pair());
        set_socket_send_buffer_size(&far, 32 << 10).unwrap();
        set_socket_send_buffer_size(&sender, 128 << 10).unwrap();
        let mut sent = Vec::from_iter(0..=250).repeat(4096);
        sent.truncate(sender.send(&sent).unwrap());
        Self { sender, near, far, receiver, traffic: Traffic::default(), sent }
    }

    /// A relay that has got as far as it can.
    fn relay(&self) -> impl Future<Output = io::Result<()>> {
        let mut relay = unconstrained(relay(&self.near, &self.far, Vec::new(), &self.traffic));
        assert!(Pin::new(&mut relay).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        relay
    }

    fn held(&self) -> usize {
        let elsewhere = ioctl_fionread(&self.near).unwrap() + self.traffic.sent.load(Relaxed);
        self.sent.len() - elsewhere as usize
    }
}

fn pair() -> (Socket, Socket) {
    let (one, other) =
        socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::NONBLOCK, None).unwrap();
    (Socket::new(one).unwrap(), Socket::new(other).unwrap())
}

/// The size of each end of the pipes that are larger than the default.
fn large_pipes() -> Vec<usize> {
    let paths = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_pipe = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|to| to.to_string_lossy().starts_with("pipe:"))
    };
    let open = |path| fs::File::options().read(true).write(true).open(path).ok();
    let sizes =
        paths.filter(is_pipe).filter_map(open).map(|pipe| fcntl_getpipe_size(pipe).unwrap());
    sizes.filter(|&size| size >= pipe::CAPACITY).collect()
}

/// As the kernel lists it: `tfd: 7 events: 80002019 ...`.
fn input_is_watched(socket: &Socket) -> bool {
    let entries = fs::read_dir("/proc/self/fdinfo").unwrap();
    let text: String = entries.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok()).collect();
    let number = socket.as_fd().as_raw_fd().to_string();
    text.lines().any(|line| match Vec::from_iter(line.split_whitespace())[..] {
        ["tfd:", fd, "events:", mask, ..] => {
            fd == number && u32::from_str_radix(mask, 16).unwrap() & 1 == 1
        }
        _ => false,
    })
}

#[tokio::test]
async fn stalled_flows_hold_no_pipe_and_little_more_than_the_budget() {
    let _alone = ALONE.lock().await;
    let stalls = Vec::from_iter((0..200).map(|_| Stall::new()));
    let _relays = Vec::from_iter(stalls.iter().map(Stall::relay));
    let held: usize = stalls.iter().map(Stall::held).sum();
    let most = held::BUDGET + pipe::CAPACITY + stalls.len() * 8192;
    assert!((held::BUDGET / 2..most).contains(&held), "{held}");
    assert_eq!(large_pipes().len(), 2);
}

#[tokio::test]
async fn the_pipe_is_small_again_after_a_large_piece() {
    let _alone = ALONE.lock().await;
    let stall = Stall::new();
    let spliced = pipe::Pipe::take().unwrap().pass(&stall.near, &stall.far, 1 << 20).unwrap();
    assert!(spliced.rest == stall.sent[spliced.delivered..]);
    assert_eq!(large_pipes(), [1 << 20; 2]);
    let until_small = async {
        while large_pipes() != [pipe::CAPACITY; 2] {
            yield_now().await;
        }
    };
    timeout(PATIENCE, until_small).await.expect("it stayed large");
}

#[tokio::test]
async fn a_sender_is_not_listened_to_until_its_receiver_has_room() {
    let _alone = ALONE.lock().await;
    let stall = Stall::new();
    let relay = stall.relay();
    let until_watched = async |wanted| {
        while input_is_watched(&stall.near) != wanted {
            yield_now().await;
        }
    };
    let two_stalls = async {
        for _ in 0..2 {
            until_watched(false).await;
            let mut arrived = vec![0; stall.sent.len()];
            (&stall.receiver).read_exact(&mut arrived).await.unwrap();
            assert!(arrived == stall.sent);
            until_watched(true).await;
            assert_eq!(stall.sender.send(&stall.sent).unwrap(), stall.sent.len());
        }
    };
    tokio::select! {
        _ = relay => panic!("the relay ended"),
        outcome = timeout(PATIENCE, two_stalls) => outcome.expect("it never happened"),
    }
}

#[tokio::test]
async fn what_follows_urgent_data_is_read_without_a_further_packet() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sender = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let accepted = listener.accept().unwrap().0;
    sender.set_nodelay(true).unwrap();
    accepted.set_nonblocking(true).unwrap();
    let socket = Socket::new(accepted.into()).unwrap();
    let (mut reader, mut read) = (&socket, [0; 64]);
    assert!(timeout(Duration::ZERO, reader.read(&mut read)).await.is_err());
    for (bytes, is_urgent) in [("abc", false), ("!", true), ("def", false)] {
        let flags = if is_urgent { SendFlags::OOB } else { SendFlags::empty() };
        rustix::net::send(&sender, bytes.as_bytes(), flags).unwrap();
    }
    for expected in [b"abc", b"def"] {
        let length = timeout(PATIENCE, reader.read(&mut read)).await.unwrap().unwrap();
        assert_eq!(&read[..length], expected);
    }
}
