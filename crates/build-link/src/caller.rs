//! The asking end of a stream of frames.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

use crate::Answer;
use crate::frame::{self, LineFrame};

type Waiting = HashMap<u32, oneshot::Sender<Answer>>;

pub struct Caller {
    frames: mpsc::UnboundedSender<LineFrame>,
    waiting: Mutex<Waiting>,
    next_line: AtomicU32,
}

/// Hangs up when dropped.
pub struct Line {
    caller: Arc<Caller>,
    number: u32,
}

impl Caller {
    /// Calls are carried while the future runs. It ends when the stream does.
    pub fn new(
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) -> (Arc<Self>, impl Future<Output = io::Result<()>>) {
        let (frames, queued) = mpsc::unbounded_channel();
        let caller = Arc::new(Self { frames, waiting: Mutex::default(), next_line: 0.into() });
        let shared = Arc::clone(&caller);
        let carry = async move {
            let answers = async {
                loop {
                    let LineFrame { line, body } = frame::read(&mut reader).await?;
                    if let Some(waiting) = shared.waiting().remove(&line) {
                        waiting.send(Answer(body)).ok();
                    }
                }
            };
            let outcome = tokio::select! {
                outcome = answers => outcome,
                outcome = frame::write_all(queued, &mut writer) => outcome,
            };
            shared.waiting().clear();
            outcome
        };
        (caller, carry)
    }

    pub fn line(self: &Arc<Self>) -> Line {
        Line { caller: Arc::clone(self), number: self.next_line.fetch_add(1, Relaxed) }
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Line {
    /// Takes an encoded [`Call`](crate::Call).
    pub async fn call(&mut self, body: Vec<u8>) -> io::Result<Answer> {
        let (sender, answer) = oneshot::channel();
        self.caller.waiting().insert(self.number, sender);
        self.caller.frames.send(LineFrame { line: self.number, body }).map_err(io::Error::other)?;
        answer.await.map_err(io::Error::other)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.caller.waiting().remove(&self.number);
        // If the stream has ended, so has the line.
        self.caller.frames.send(LineFrame { line: self.number, body: Vec::new() }).ok();
    }
}
