//! Unpacks a body that the origin compressed although it was asked not to.

use std::io::{self, Write};
use std::mem;

use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use crate::InterceptError;
use crate::http::Fields;

const DAMAGED: InterceptError = InterceptError::Unreadable("its compressed body is damaged");

pub(super) struct Decoder {
    is_gzip: bool,
    /// Made at the first byte: an empty body is no damage, and `deflate` names two formats.
    unpacker: Option<Box<dyn Decompressor>>,
}

/// What flate2's decoders share by name but not by trait.
trait Decompressor: Write + Send {
    fn output(&mut self) -> &mut Vec<u8>;
    fn end(&mut self) -> io::Result<()>;
}

impl Decoder {
    /// Removes the coding from `fields`. `None` if the body has none.
    pub(super) fn take(fields: &mut Fields) -> Result<Option<Self>, InterceptError> {
        let codings = fields.list("Content-Encoding").map(<[u8]>::to_ascii_lowercase);
        let codings: Vec<_> = codings.filter(|coding| coding != b"identity").collect();
        let is_gzip = match &codings[..] {
            [] => return Ok(None),
            [coding] if coding == b"gzip" || coding == b"x-gzip" => true,
            [coding] if coding == b"deflate" => false,
            _ => {
                return Err(InterceptError::Unreadable(
                    "it is compressed, and not by gzip or deflate",
                ));
            }
        };
        fields.remove("Content-Encoding");
        Ok(Some(Self { is_gzip, unpacker: None }))
    }

    /// Takes as much of `packed` as fills the decoder's buffer once.
    pub(super) fn decode(&mut self, packed: &mut &[u8]) -> Result<Vec<u8>, InterceptError> {
        let unpacker = self.unpacker.get_or_insert_with(|| match packed {
            _ if self.is_gzip => Box::new(MultiGzDecoder::new(Vec::new())),
            [first, ..] if *first & 0x0f == 8 => Box::new(ZlibDecoder::new(Vec::new())),
            _ => Box::new(DeflateDecoder::new(Vec::new())),
        });
        let Ok(taken @ 1..) = unpacker.write(packed) else { return Err(DAMAGED) };
        *packed = &packed[taken..];
        unpacker.flush().map_err(|_| DAMAGED)?;
        Ok(mem::take(unpacker.output()))
    }

    pub(super) fn finish(self) -> Result<Vec<u8>, InterceptError> {
        let Some(mut unpacker) = self.unpacker else { return Ok(Vec::new()) };
        unpacker.end().map_err(|_| DAMAGED)?;
        Ok(mem::take(unpacker.output()))
    }
}

macro_rules! unpacker {
    ($($decoder:ident),*) => {$(
        impl Decompressor for $decoder<Vec<u8>> {
            fn output(&mut self) -> &mut Vec<u8> {
                self.get_mut()
            }

            fn end(&mut self) -> io::Result<()> {
                self.try_finish()
            }
        }
    )*};
}

unpacker!(MultiGzDecoder, ZlibDecoder, DeflateDecoder);
