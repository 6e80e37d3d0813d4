//! Carries a command's output to where it is wanted.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use session_protocol::{CHUNK, Sender, Stream};
use tokio::io::unix::AsyncFd;

/// How long output may still come from a background process, such as the `tee` in `a > >(tee b)`.
pub const LINGER: Duration = Duration::from_millis(100);
/// The most that an unprivileged process can make a pipe hold.
const LARGEST_PIPE: usize = 1 << 20;

pub trait Sink {
    async fn take(&self, stream: Stream, data: &[u8]);
}

impl Sink for Sender {
    async fn take(&self, stream: Stream, data: &[u8]) {
        // This fails only if the client has gone, and then the command is being killed.
        let _ = self.send(stream, data).await;
    }
}

pub struct Source {
    stream: Stream,
    end: AsyncFd<OwnedFd>,
    seen: u64,
    closed: bool,
}

/// Sends output until every source has closed or `cutoff` has come, and then what is still
/// buffered. Returns whether any was dropped for the limit.
pub async fn deliver(
    mut sources: Vec<Source>,
    sink: &impl Sink,
    limit: Option<u64>,
    cutoff: impl Future<Output = ()>,
) -> bool {
    let (limit, mut cutoff) = (limit.unwrap_or(u64::MAX), pin!(cutoff));
    while sources.iter().any(|source| !source.closed) {
        // Taking turns keeps a busy stream from starving the others.
        sources.rotate_left(1);
        let (index, chunk) = tokio::select! {
            biased;
            () = &mut cutoff => break,
            next = poll_fn(|context| poll_any(&mut sources, context)) => next,
        };
        if sources[index].stream == Stream::Results {
            for earlier in sources.iter_mut().filter(|it| it.stream != Stream::Results) {
                earlier.send_buffered(sink, limit).await;
            }
        }
        sources[index].send(&chunk, sink, limit).await;
    }
    for source in &mut sources {
        source.send_buffered(sink, limit).await;
    }
    let truncated = sources.iter().any(|source| source.seen > limit);
    // A server left in the background would die of SIGPIPE if nobody read on.
    for mut source in sources.into_iter().filter(|source| !source.closed) {
        tokio::task::spawn_local(async move {
            while !poll_fn(|context| source.poll_read(context)).await.is_empty() {}
        });
    }
    truncated
}

fn poll_any(sources: &mut [Source], context: &mut Context) -> Poll<(usize, Vec<u8>)> {
    for (index, source) in sources.iter_mut().enumerate().filter(|(_, it)| !it.closed) {
        if let Poll::Ready(chunk) = source.poll_read(context) {
            return Poll::Ready((index, chunk));
        }
    }
    Poll::Pending
}

impl Source {
    pub fn new(stream: Stream, end: AsyncFd<OwnedFd>) -> Self {
        Self { stream, end, seen: 0, closed: false }
    }

    /// An empty chunk is the end.
    fn poll_read(&mut self, context: &mut Context) -> Poll<Vec<u8>> {
        let chunk = loop {
            let Ok(mut readable) = ready!(self.end.poll_read_ready(context)) else { break vec![] };
            match read_now(self.end.get_ref()) {
                Some(chunk) => break chunk,
                // A terminal can be opened again, but its hang-up is reported for good.
                None if readable.ready().is_read_closed() => break vec![],
                None => readable.clear_ready(),
            }
        };
        self.closed = chunk.is_empty();
        Poll::Ready(chunk)
    }

    async fn send_buffered(&mut self, sink: &impl Sink, limit: u64) {
        let mut sent = 0;
        while sent < LARGEST_PIPE && !self.closed {
            let Some(chunk) = read_now(self.end.get_ref()) else { return };
            self.closed = chunk.is_empty();
            sent += chunk.len();
            self.send(&chunk, sink, limit).await;
        }
    }

    async fn send(&mut self, chunk: &[u8], sink: &impl Sink, limit: u64) {
        let wanted = limit.saturating_sub(self.seen).min(chunk.len() as u64) as usize;
        self.seen += chunk.len() as u64;
        sink.take(self.stream, &chunk[..wanted]).await;
    }
}

/// `None` if nothing is there yet. A terminal reports its end as an error.
fn read_now(end: &OwnedFd) -> Option<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK);
    (rustix::io::read(end, spare_capacity(&mut chunk)) != Err(Errno::AGAIN)).then_some(chunk)
}
