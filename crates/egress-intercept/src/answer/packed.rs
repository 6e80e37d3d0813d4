//! A compressed gRPC message. Its new length must come before it, so it is held as it came, and
//! unpacked twice: once to be measured, and then piece by piece.

use std::io::{self, Cursor, Read};
use std::mem;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::InterceptError::{self, Unreadable};

/// What gRPC's clients accept unless they are told otherwise.
const MAX_BYTES: usize = 4 << 20;
const PIECE_BYTES: usize = 32 << 10;
const TOO_LARGE: InterceptError =
    Unreadable("a compressed gRPC message is over 4 MiB; turn the compression off");
const DAMAGED: InterceptError = Unreadable("a compressed gRPC message is damaged");

/// Bytes, for all that this process holds.
static ROOM: Semaphore = Semaphore::const_new(64 << 20);

#[derive(Clone, Copy)]
pub(super) enum MessageCoding {
    Gzip,
    Deflate,
}

pub(super) struct PackedMessage {
    coding: MessageCoding,
    bytes: Vec<u8>,
    /// Of the packed bytes while they arrive, and then of the unpacked ones.
    left: usize,
    unpacker: Option<Box<dyn Read + Send>>,
    _room: SemaphorePermit<'static>,
}

impl PackedMessage {
    pub(super) fn new(coding: MessageCoding, length: usize) -> Result<Self, InterceptError> {
        if length > MAX_BYTES {
            return Err(TOO_LARGE);
        }
        let room = ROOM.try_acquire_many(length as u32);
        let _room =
            room.map_err(|_| Unreadable("too many compressed gRPC messages are waiting"))?;
        Ok(Self { coding, bytes: Vec::with_capacity(length), left: length, unpacker: None, _room })
    }

    pub(super) fn is_whole(&self) -> bool {
        self.unpacker.is_some()
    }

    /// Returns the unpacked length once all has arrived. The last byte stays in `content` until all
    /// is unpacked, so that the caller comes back for the rest, and sends in between.
    pub(super) fn gather(&mut self, content: &mut &[u8]) -> Result<Option<usize>, InterceptError> {
        let length = self.left.min(content.len());
        self.bytes.extend_from_slice(&content[..length]);
        self.left -= length;
        *content = &content[length - usize::from(self.left == 0)..];
        if self.left > 0 {
            return Ok(None);
        }
        let mut bounded = self.coding.unpacker(&self.bytes[..]).take(MAX_BYTES as u64 + 1);
        self.left = io::copy(&mut bounded, &mut io::sink()).map_err(|_| DAMAGED)? as usize;
        drop(bounded);
        if self.left > MAX_BYTES {
            return Err(TOO_LARGE);
        }
        self.unpacker = Some(self.coding.unpacker(Cursor::new(mem::take(&mut self.bytes))));
        Ok(Some(self.left))
    }

    /// The next piece.
    pub(super) fn unpack(&mut self, content: &mut &[u8]) -> Result<Vec<u8>, InterceptError> {
        let mut piece = vec![0; self.left.min(PIECE_BYTES)];
        self.unpacker.as_mut().and_then(|it| it.read_exact(&mut piece).ok()).ok_or(DAMAGED)?;
        self.left -= piece.len();
        if self.left == 0 {
            content.split_off_first();
        }
        Ok(piece)
    }
}

impl MessageCoding {
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    fn unpacker<'a>(self, packed: impl io::BufRead + Send + 'a) -> Box<dyn Read + Send + 'a> {
        match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Deflate => Box::new(ZlibDecoder::new(packed)),
        }
    }
}
