//! Follows what a client sends from one request to the next, and holds each head until it is
//! judged. No byte is changed. Wherever a request could begin and something else does, such as a
//! WebSocket's frames, the rest of the connection passes unseen.

mod head;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::{io, mem};

use self::head::BodyLength;
use crate::Filter;

const MAX_HEAD_BYTES: usize = 256 << 10;
/// Of a long line that has gone on already, this much of each end is remembered.
const LINE_END_BYTES: usize = 512;

/// Lets an HTTP request pass only if it names loopback or a host that is served.
pub struct Gate<'a> {
    served: &'a [String],
    state: Position,
    /// The head or the line so far.
    seen: Vec<u8>,
    /// How much of `seen` has gone on.
    passed: usize,
    pub has_admitted: bool,
    pub refusal: Option<GateRefusal>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum GateRefusal {
    #[error("this port does not serve the host \"{0}\"")]
    Host(String),
    #[error("the request's host cannot be checked, as {0}")]
    Request(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    FirstLine,
    Headers,
    Body(u64),
    ChunkSize,
    Chunk(u64),
    Trailers,
    OtherProtocol,
}

impl<'a> Gate<'a> {
    pub fn new(served: &'a [String]) -> Self {
        let (state, seen) = (Position::FirstLine, Vec::new());
        Self { served, state, seen, passed: 0, has_admitted: false, refusal: None }
    }

    /// `piece` is a line or part of one.
    fn read(&mut self, piece: &[u8], out: &mut Vec<u8>) -> Result<(), GateRefusal> {
        self.seen.extend_from_slice(piece);
        if self.seen.len() > MAX_HEAD_BYTES {
            return Err(GateRefusal::Request("its head is over 256 KiB"));
        }
        let (seen, is_whole) = (&self.seen[..], piece.ends_with(b"\n"));
        let is_blank = || seen.trim_ascii().is_empty();
        let next = match self.state {
            Position::FirstLine if !head::could_begin(seen) => Position::OtherProtocol,
            Position::FirstLine if !is_whole => {
                // Another protocol's client may be waiting for the answer to just this.
                if !head::surely_begins(seen) {
                    self.pass_unfinished_line(out);
                }
                return Ok(());
            }
            Position::FirstLine if head::begins(seen) => {
                self.state = Position::Headers;
                return Ok(());
            }
            Position::FirstLine if is_blank() => Position::FirstLine,
            Position::FirstLine => Position::OtherProtocol,
            Position::Headers if seen.ends_with(b"\n\r\n") || seen.ends_with(b"\n\n") => {
                let body = head::judge(seen, self.served)?;
                self.has_admitted = true;
                match body {
                    BodyLength::Length(0) => Position::FirstLine,
                    BodyLength::Length(length) => Position::Body(length),
                    BodyLength::Chunked => Position::ChunkSize,
                }
            }
            Position::ChunkSize if is_whole && is_blank() => Position::ChunkSize,
            Position::ChunkSize if is_whole => match chunk_size(seen)? {
                0 => Position::Trailers,
                size => Position::Chunk(size),
            },
            Position::Trailers if is_whole && is_blank() => Position::FirstLine,
            Position::Trailers if is_whole => Position::Trailers,
            _ => return Ok(()),
        };
        out.extend_from_slice(&mem::take(&mut self.seen)[mem::take(&mut self.passed)..]);
        self.state = next;
        Ok(())
    }

    fn pass_unfinished_line(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.seen[self.passed..]);
        if self.seen.len() > 2 * LINE_END_BYTES {
            self.seen.drain(LINE_END_BYTES..self.seen.len() - LINE_END_BYTES);
        }
        self.passed = self.seen.len();
    }
}

impl Filter for Gate<'_> {
    fn unseen(&self) -> usize {
        match self.state {
            Position::Body(left) | Position::Chunk(left) => left.try_into().unwrap_or(usize::MAX),
            Position::OtherProtocol => usize::MAX,
            _ => 0,
        }
    }

    fn went_unseen(&mut self, count: usize) {
        self.state = match self.state {
            Position::Body(left) if left == count as u64 => Position::FirstLine,
            Position::Chunk(left) if left == count as u64 => Position::ChunkSize,
            Position::Body(left) => Position::Body(left - count as u64),
            Position::Chunk(left) => Position::Chunk(left - count as u64),
            other => other,
        };
    }

    fn pass<'a>(&mut self, mut bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        if bytes.len() <= self.unseen() {
            self.went_unseen(bytes.len());
            return Ok(bytes.into());
        }
        let mut out = Vec::with_capacity(bytes.len());
        while !bytes.is_empty() && self.refusal.is_none() {
            let piece;
            if let unseen @ 1.. = self.unseen() {
                (piece, bytes) = bytes.split_at(unseen.min(bytes.len()));
                self.went_unseen(piece.len());
                out.extend_from_slice(piece);
            } else {
                let end = bytes.iter().position(|&byte| byte == b'\n');
                (piece, bytes) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
                self.refusal = self.read(piece, &mut out).err();
            }
        }
        if self.has_refused() && !self.has_admitted {
            // The app owes no answer that is worth waiting for.
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(out.into())
    }

    fn finish(&mut self) -> Vec<u8> {
        let rest = mem::take(&mut self.seen).split_off(mem::take(&mut self.passed));
        // Some servers would take the end of the stream for the end of the head.
        if self.state == Position::Headers { Vec::new() } else { rest }
    }

    fn has_refused(&self) -> bool {
        self.refusal.is_some()
    }
}

fn chunk_size(line: &[u8]) -> Result<u64, GateRefusal> {
    let digits = &line[..line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count()];
    let size = str::from_utf8(digits).ok().and_then(|it| u64::from_str_radix(it, 16).ok());
    size.ok_or(GateRefusal::Request("a chunk is malformed"))
}
