//! What one piece of code prints: kept up to a limit, and all of it passed on to a tap.

use std::collections::VecDeque;

use bytes::Bytes;
use session::{Captured, DEFAULT_OUTPUT_LIMIT};
use session_protocol::Stream;

use crate::tools::Tap;

/// Several times what the session and the pipes can hold ahead of an answer.
const READ_AHEAD: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Printed<'a> {
    pub(super) kept: Captured,
    tap: Option<&'a Tap>,
    /// What the tap has yet to take.
    waiting: VecDeque<(Stream, Bytes)>,
    waiting_bytes: usize,
    allowance: usize,
}

impl<'a> Printed<'a> {
    pub(super) fn new(tap: Option<&'a Tap>) -> Self {
        Self { tap, ..Self::default() }
    }

    pub(super) fn add(&mut self, stream: Stream, data: Bytes) {
        self.kept.add(stream, &data, DEFAULT_OUTPUT_LIMIT);
        if self.tap.is_some() && !data.is_empty() {
            self.waiting_bytes += data.len();
            self.waiting.push_back((stream, data));
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.waiting_bytes <= self.allowance
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// From now on a slow tap does not keep Python from answering.
    pub(super) fn read_ahead(&mut self) {
        self.allowance = READ_AHEAD;
    }

    /// Gives the tap one piece. Loses nothing if it is dropped while it waits.
    pub(super) async fn pass_on(&mut self) {
        let Some(tap) = self.tap else { return };
        let permit = tap.reserve().await;
        let Some(piece) = self.waiting.pop_front() else { return };
        self.waiting_bytes -= piece.1.len();
        if let Ok(permit) = permit {
            permit.send(piece);
        }
    }

    pub(super) async fn flush(mut self) -> Captured {
        while self.is_waiting() {
            self.pass_on().await;
        }
        self.kept
    }
}
