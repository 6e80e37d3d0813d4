//! The two halves of a call, and the flow control between them.
//!
//! A sender may be one window ahead of what the receiver has taken. So the task that reads the
//! session never waits for a slow call, and a call holds a bounded amount of memory.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Buf, Bytes};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::frame::{CHUNK, Frame, Kind, Side};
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

/// What a call holds of its session.
#[derive(Clone)]
pub(crate) struct Link {
    side: Side,
    pub calls: Arc<Mutex<Calls>>,
    pub queue: mpsc::UnboundedSender<Queued>,
    /// Bounds the data in `queue`, even if the other end grants credit and does not read.
    queue_room: Arc<Semaphore>,
}

pub(crate) type Queued = (Frame, Option<OwnedSemaphorePermit>);

impl Link {
    pub fn new(side: Side) -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (queue, queued) = mpsc::unbounded_channel();
        let queue_room = Arc::new(Semaphore::new(WINDOW / 4));
        (Self { side, calls: Arc::default(), queue, queue_room }, queued)
    }

    pub fn open(
        &self,
        call: u32,
    ) -> Result<(Sender, Receiver, mpsc::UnboundedReceiver<Control>), Error> {
        let mut calls = lock(&self.calls);
        if let Some(ending) = &calls.ending {
            return Err(ending.clone());
        }
        let (event_sender, events) = mpsc::unbounded_channel();
        let (control_sender, controls) = mpsc::unbounded_channel();
        let [credit, room] = [WINDOW; 2].map(|size| Arc::new(Semaphore::new(size)));
        let slot = Slot {
            events: event_sender,
            controls: control_sender,
            credit: credit.clone(),
            room: room.clone(),
        };
        calls.open.insert(call, slot);
        let sender = Sender { call, link: self.clone(), credit };
        Ok((sender, Receiver { call, link: self.clone(), events, room, taken: 0 }, controls))
    }

    /// A frame for a session that has ended is dropped: its call hears of that by its receiver.
    pub fn post(&self, call: u32, kind: Kind, payload: Bytes) {
        let _ = self.queue.send((Frame { call, kind, payload }, None));
    }

    pub async fn post_data(&self, call: u32, stream: Stream, data: &[u8]) {
        let room = self.queue_room.clone().acquire_many_owned(cost(data)).await.ok();
        let frame = Frame { call, kind: Kind::Data(stream), payload: Bytes::copy_from_slice(data) };
        let _ = self.queue.send((frame, room));
    }

    /// Returns whether the call was still open.
    pub fn forget(&self, call: u32) -> bool {
        lock(&self.calls).open.remove(&call).is_some()
    }

    pub fn abandon(&self, call: u32) {
        if self.side == Side::Client && self.forget(call) {
            self.post(call, Kind::Cancel, Bytes::new());
        }
    }

    pub fn ending(&self) -> Error {
        lock(&self.calls).ending.clone().unwrap_or(Error::Closed)
    }
}

#[derive(Default)]
pub(crate) struct Calls {
    pub open: HashMap<u32, Slot>,
    pub ending: Option<Error>,
}

pub(crate) struct Slot {
    events: mpsc::UnboundedSender<CallEvent>,
    controls: mpsc::UnboundedSender<Control>,
    credit: Arc<Semaphore>,
    room: Arc<Semaphore>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.credit.close();
    }
}

impl Calls {
    pub fn route(&mut self, Frame { call, kind, payload }: Frame, from: Side) -> Result<(), Error> {
        // Frames may still be on their way when a call ends.
        let Some(slot) = self.open.get(&call) else { return Ok(()) };
        match kind {
            Kind::Data(stream) => {
                let room = slot.room.try_acquire_many(cost(&payload));
                room.map_err(|_| Error::Broken("flow control"))?.forget();
                let _ = slot.events.send(CallEvent::Data(stream, payload));
            }
            Kind::End => {
                let _ = slot.events.send(CallEvent::End(payload));
                if from == Side::Supervisor {
                    self.open.remove(&call);
                }
            }
            Kind::Credit => {
                let granted = payload[..].try_into().map(|it| u32::from_be_bytes(it) as usize);
                let owed = WINDOW.saturating_sub(slot.credit.available_permits());
                let granted = granted.ok().filter(|granted| *granted <= owed);
                slot.credit.add_permits(granted.ok_or(Error::Broken("credit"))?);
            }
            Kind::Control => {
                let control = serde_json::from_slice(&payload);
                let _ = slot.controls.send(control.map_err(|_| Error::Broken("control"))?);
            }
            Kind::Cancel => drop(self.open.remove(&call)),
            Kind::Request => return Err(Error::Broken("kind")),
        }
        Ok(())
    }
}

pub(crate) fn lock(calls: &Mutex<Calls>) -> MutexGuard<'_, Calls> {
    calls.lock().unwrap_or_else(PoisonError::into_inner)
}
