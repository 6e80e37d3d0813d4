//! One session: the greeting, and the routing of frames to their calls.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::call::{WINDOW, cost, json};
use crate::frame::{Frame, Kind, MAX_REQUEST, Side};
use crate::{CallEvent, Control, Receiver, Request, Sender, Stream};

const GREETING: &str = "paddock-session 1\n";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the sandbox ended, or the connection to it was lost")]
    Closed,
    #[error("the connection to the sandbox failed: {0}")]
    Transport(String),
    #[error("the session broke the protocol: bad {0}")]
    Broken(&'static str),
    #[error("expected {ours:?}, but the other end said {0:?}", ours = GREETING.trim_end())]
    Greeting(String),
    #[error("the request is larger than {} MiB", MAX_REQUEST >> 20)]
    TooLarge,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            UnexpectedEof | BrokenPipe | ConnectionReset => Self::Closed,
            _ => Self::Transport(format!(
                "{:.500}",
                error.to_string().replace(char::is_control, " ")
            )),
        }
    }
}

/// The session ends when the last clone and the last call are dropped.
#[derive(Clone)]
pub struct Client {
    link: Link,
    last_call: Arc<AtomicU32>,
}

impl Client {
    pub async fn connect(
        reader: impl AsyncRead + Send + Unpin + 'static,
        mut writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Self, Error> {
        let mut reader = BufReader::new(reader);
        // If the other end is gone already, what it said last is the better error.
        let greeted = greet(&mut writer).await;
        expect_greeting(&mut reader).await?;
        greeted?;

        let (link, queue) = Link::new(Side::Client);
        let calls = link.calls.clone();
        tokio::spawn(async move {
            let read = async {
                loop {
                    let frame = Frame::read(&mut reader, Side::Supervisor).await?;
                    lock(&calls).route(frame, Side::Supervisor)?;
                }
            };
            run(read, writer, queue, &calls).await;
        });
        Ok(Self { link, last_call: Arc::default() })
    }

    pub fn call(&self, request: &Request) -> Result<(Sender, Receiver), Error> {
        let request = json(request);
        if request.len() > MAX_REQUEST {
            return Err(Error::TooLarge);
        }
        let call = self.last_call.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver, _) = self.link.open(call)?;
        self.link.post(call, Kind::Request, request);
        Ok((sender, receiver))
    }

    pub fn is_closed(&self) -> bool {
        self.link.queue.is_closed()
    }
}

/// A call, as the supervisor gets it.
pub struct Incoming {
    pub request: Request,
    pub input: Receiver,
    pub output: Sender,
    /// Closes when the call is cancelled or the session ends.
    pub controls: mpsc::UnboundedReceiver<Control>,
}

/// Hands each call to `accept` until the session ends, and returns why it did.
pub async fn serve(
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    mut accept: impl FnMut(Incoming),
) -> Error {
    let mut reader = BufReader::new(reader);
    // Answering a wrong greeting too lets a client of another version name both versions.
    let expected = expect_greeting(&mut reader).await;
    if let Err(error) = greet(&mut writer).await.and(expected) {
        return error;
    }
    let (link, queue) = Link::new(Side::Supervisor);
    let read = async {
        loop {
            let frame = Frame::read(&mut reader, Side::Client).await?;
            if frame.kind != Kind::Request {
                lock(&link.calls).route(frame, Side::Client)?;
                continue;
            }
            let request = serde_json::from_slice(&frame.payload);
            let request = request.map_err(|_| Error::Broken("request"))?;
            let (output, input, controls) = link.open(frame.call)?;
            accept(Incoming { request, input, output, controls });
        }
    };
    run(read, writer, queue, &link.calls).await;
    link.ending()
}

/// What a call holds of its session.
#[derive(Clone)]
pub(crate) struct Link {
    side: Side,
    calls: Arc<Mutex<Calls>>,
    queue: mpsc::UnboundedSender<Queued>,
    /// Bounds the data in `queue`, even if the other end grants credit and does not read.
    queue_room: Arc<Semaphore>,
}

type Queued = (Frame, Option<OwnedSemaphorePermit>);

impl Link {
    fn new(side: Side) -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (queue, queued) = mpsc::unbounded_channel();
        let queue_room = Arc::new(Semaphore::new(WINDOW / 4));
        (Self { side, calls: Arc::default(), queue, queue_room }, queued)
    }

    fn open(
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
struct Calls {
    open: HashMap<u32, Slot>,
    ending: Option<Error>,
}

struct Slot {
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
    fn route(&mut self, Frame { call, kind, payload }: Frame, from: Side) -> Result<(), Error> {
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

/// Reads and writes until either fails or nobody is left to post, and then ends every call.
async fn run(
    read: impl Future<Output = Result<(), Error>>,
    writer: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Queued>,
    calls: &Mutex<Calls>,
) {
    let write = async {
        let mut writer = BufWriter::new(writer);
        while let Some((frame, _room)) = queue.recv().await {
            frame.write(&mut writer).await?;
            if queue.is_empty() {
                writer.flush().await?;
            }
        }
        Ok(writer.shutdown().await?)
    };
    let ended = tokio::select! {
        biased;
        ended = read => ended,
        ended = write => ended,
    };
    let mut calls = lock(calls);
    calls.ending = Some(ended.err().unwrap_or(Error::Closed));
    calls.open.clear();
}

async fn greet(writer: &mut (impl AsyncWrite + Unpin)) -> Result<(), Error> {
    writer.write_all(GREETING.as_bytes()).await?;
    Ok(writer.flush().await?)
}

async fn expect_greeting(reader: &mut BufReader<impl AsyncRead + Unpin>) -> Result<(), Error> {
    let mut line = Vec::new();
    // Long enough for the engine's own complaint, which arrives here when an exec cannot start.
    reader.take(512).read_until(b'\n', &mut line).await?;
    match &*String::from_utf8_lossy(&line) {
        GREETING => Ok(()),
        "" => Err(Error::Closed),
        other => Err(Error::Greeting(other.trim_end().into())),
    }
}

fn lock(calls: &Mutex<Calls>) -> MutexGuard<'_, Calls> {
    calls.lock().unwrap_or_else(PoisonError::into_inner)
}
