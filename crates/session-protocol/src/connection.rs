//! One session: the greeting, and the routing of frames to their calls.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter,
};
use tokio::sync::mpsc;

use crate::call::{Calls, Link, Queued, json, lock};
use crate::frame::{Frame, Kind, Side};
use crate::{Control, Error, GREETING, MAX_REQUEST, Receiver, Request, Sender};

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
