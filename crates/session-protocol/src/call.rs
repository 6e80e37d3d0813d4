//! The two halves of a call, and the flow control between them.
//!
//! A sender may be one window ahead of what the receiver has taken. So the task that reads the
//! session never waits for a slow call, and a call holds a bounded amount of memory.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use crate::connection::Link;
use crate::frame::{CHUNK, Kind};
use crate::{Control, Error, Failure, Stream};

pub(crate) const WINDOW: usize = 1 << 20;

/// What a frame takes from the window. The surcharge bounds the number of tiny ones.
pub(crate) fn cost(payload: &[u8]) -> u32 {
    payload.len() as u32 + 128
}

#[derive(Debug, PartialEq, Eq)]
pub enum CallEvent {
    Data(Stream, Bytes),
    /// For the client the reply, and for the supervisor the end of the input.
    End(Bytes),
}

#[derive(Clone)]
pub struct Sender {
    pub(crate) call: u32,
    pub(crate) link: Link,
    pub(crate) credit: Arc<Semaphore>,
}

impl Sender {
    /// Waits while the other end is behind. Fails once the call is over.
    pub async fn send(&self, stream: Stream, data: &[u8]) -> Result<(), Error> {
        for chunk in data.chunks(CHUNK) {
            let credit = self.credit.acquire_many(cost(chunk)).await.map_err(|_| Error::Closed)?;
            self.link.post_data(self.call, stream, chunk).await;
            credit.forget();
        }
        Ok(())
    }

    /// Whether the call was answered or cancelled, or its session has ended.
    pub fn is_over(&self) -> bool {
        self.credit.is_closed()
    }

    pub fn control(&self, control: Control) {
        self.link.post(self.call, Kind::Control, json(&control));
    }

    pub fn end_input(&self) {
        self.link.post(self.call, Kind::End, Bytes::new());
    }

    pub fn reply(self, reply: Result<impl Serialize, Failure>) {
        // A message may quote its request, which can be larger than a frame.
        let reply = reply.map_err(|it| Failure::new(it.kind, format!("{:.8192}", it.message)));
        self.link.post(self.call, Kind::End, json(&reply));
        self.link.forget(self.call);
    }

    /// For a thread other than the runtime's.
    pub fn blocking(self, runtime: Handle, stream: Stream) -> io::BufWriter<BlockingWriter> {
        io::BufWriter::with_capacity(CHUNK, BlockingWriter { sender: self, runtime, stream })
    }
}

/// When the client drops this, the call is cancelled.
pub struct Receiver {
    pub(crate) call: u32,
    pub(crate) link: Link,
    pub(crate) events: mpsc::UnboundedReceiver<CallEvent>,
    /// The part of the window that the other end may still fill.
    pub(crate) room: Arc<Semaphore>,
    pub(crate) taken: u32,
}

impl Receiver {
    /// Loses nothing if it is dropped while it waits.
    pub async fn next(&mut self) -> Result<CallEvent, Error> {
        let event = self.events.recv().await.ok_or_else(|| self.link.ending())?;
        if let CallEvent::Data(_, data) = &event {
            self.taken += cost(data);
        }
        if self.taken as usize >= WINDOW / 4 {
            let taken = std::mem::take(&mut self.taken);
            self.room.add_permits(taken as usize);
            self.link.post(self.call, Kind::Credit, taken.to_be_bytes().to_vec().into());
        }
        Ok(event)
    }

    /// For a thread other than the runtime's.
    pub fn blocking(self, runtime: Handle) -> BlockingReader {
        BlockingReader { receiver: self, runtime, rest: Bytes::new(), ended: false }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.link.abandon(self.call);
    }
}

pub struct BlockingWriter {
    sender: Sender,
    runtime: Handle,
    stream: Stream,
}

impl io::Write for BlockingWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.sender.send(self.stream, data)).map_err(io::Error::other)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A cancelled call is an error here, never an end of file, so half an input is not taken for all.
pub struct BlockingReader {
    receiver: Receiver,
    runtime: Handle,
    rest: Bytes,
    ended: bool,
}

impl io::Read for BlockingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() && !self.ended {
            match self.runtime.block_on(self.receiver.next()).map_err(io::Error::other)? {
                CallEvent::Data(_, data) => self.rest = data,
                CallEvent::End(_) => self.ended = true,
            }
        }
        let length = self.rest.len().min(buffer.len());
        self.rest.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

pub(crate) fn json(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).expect("messages have only text for keys").into()
}
