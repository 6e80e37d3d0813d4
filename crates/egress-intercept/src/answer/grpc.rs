//! The messages of gRPC, gRPC-Web and Connect: each is a byte of flags, a length, and a payload.
//!
//! A mask keeps every length, and no message waits for the next. Payloads are searched as one text,
//! for a key that is split between two. So is the stream as it is, for one that runs into a prefix.

use super::packed::{MessageCoding, PackedMessage};
use crate::InterceptError::{self, Unreadable};
use crate::http::Fields;
use crate::mask::Mask;

const PREFIX_BYTES: usize = 5;
const COMPRESSED: u8 = 0x01;
/// With Connect's flag for the last message, and gRPC-Web's for trailers.
const KNOWN_FLAGS: u8 = COMPRESSED | 0x02 | 0x80;

pub(super) struct Messages<'a> {
    /// Many servers compress, whatever they are told that the client accepts.
    coding: Option<MessageCoding>,
    payloads: Mask<'a>,
    /// What has arrived of the current message's.
    prefix: Vec<u8>,
    /// Of its payload, as the client gets it.
    left: usize,
    packed: Option<PackedMessage>,
}

impl<'a> Messages<'a> {
    /// `None` for any other content. In a body that `is_packed` itself, no message is unpacked.
    pub(super) fn of(fields: &Fields, is_packed: bool, mask: &Mask<'a>) -> Option<Self> {
        let header = match fields.media_type().strip_prefix("application/")?.split('+').next()? {
            "grpc" | "grpc-web" => "Grpc-Encoding",
            "connect" => "Connect-Content-Encoding",
            _ => return None,
        };
        let coding = fields.only(header).filter(|_| !is_packed).and_then(MessageCoding::named);
        let payloads = mask.another(true);
        Some(Self { coding, payloads, prefix: Vec::new(), left: 0, packed: None })
    }

    /// Passes a part of one message through `stream` to `out`. The caller repeats this until
    /// `content` is empty.
    pub(super) fn take(
        &mut self,
        content: &mut &[u8],
        stream: &mut Mask,
        out: &mut Vec<u8>,
    ) -> Result<(), InterceptError> {
        let mut text = Vec::new();
        if self.prefix.len() < PREFIX_BYTES && !self.take_prefix(content, &mut text)? {
            return Ok(());
        }
        let unpacked;
        let piece = match &mut self.packed {
            None => take_up_to(self.left, content),
            Some(packed) => {
                if !packed.is_whole() {
                    let Some(length) = packed.gather(content)? else { return Ok(()) };
                    self.left = length;
                    write_prefix(self.prefix[0], length, &mut text);
                }
                unpacked = packed.unpack(content)?;
                &unpacked
            }
        };
        self.left -= piece.len();
        if self.left > 0 {
            self.payloads.push(piece, &mut text);
            stream.push(&text, out);
            return Ok(());
        }
        (self.prefix, self.packed) = Default::default();
        self.payloads.end_message(piece, &mut text)?;
        stream.end_message(&text, out)
    }

    pub(super) fn finish(&self) -> Result<(), InterceptError> {
        self.prefix.is_empty().then_some(()).ok_or(Unreadable("a gRPC message is cut short"))
    }

    /// Returns whether it is whole.
    fn take_prefix(
        &mut self,
        content: &mut &[u8],
        text: &mut Vec<u8>,
    ) -> Result<bool, InterceptError> {
        self.prefix.extend(take_up_to(PREFIX_BYTES - self.prefix.len(), content));
        let Some(&[flags, length @ ..]) = self.prefix.first_chunk::<PREFIX_BYTES>() else {
            return Ok(false);
        };
        if flags & !KNOWN_FLAGS != 0 {
            return Err(Unreadable("a gRPC message is malformed"));
        }
        self.left = u32::from_be_bytes(length) as usize;
        if flags & COMPRESSED != 0 && self.left > 0 {
            let unknown = Unreadable("a gRPC message is compressed, and not by gzip or deflate");
            self.packed = Some(PackedMessage::new(self.coding.ok_or(unknown)?, self.left)?);
        } else {
            write_prefix(flags, self.left, text);
        }
        Ok(true)
    }
}

fn write_prefix(flags: u8, length: usize, text: &mut Vec<u8>) {
    text.push(flags & !COMPRESSED);
    text.extend((length as u32).to_be_bytes());
}

fn take_up_to<'a>(length: usize, content: &mut &'a [u8]) -> &'a [u8] {
    content.split_off(..length.min(content.len())).unwrap_or_default()
}
