//! HTTP/1.1 as it is relayed. Each message is read strictly and written anew with one framing, so
//! the next reader ends it where we did. A request's target passes byte for byte, which rules out
//! libraries that parse it as a URI.

mod body;
mod fields;
mod head;

pub(crate) use self::body::{BodyPiece, BodyReader, Framing, write_chunk, write_last_chunk};
pub(crate) use self::fields::Fields;
pub(crate) use self::head::{RequestHead, ResponseHead};

/// Why bytes are not HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("its first line is malformed")]
    FirstLine,
    #[error("its first line is over {} KiB", head::MAX_LINE_BYTES >> 10)]
    LongLine,
    #[error("a header is malformed")]
    Field,
    #[error("its headers are over {} KiB or {} lines", fields::MAX_BYTES >> 10, fields::MAX_COUNT)]
    ManyFields,
    #[error("its Content-Length is not one number")]
    Length,
    #[error("it has a transfer coding other than chunked")]
    TransferCoding,
    #[error("a chunk is malformed")]
    Chunk,
    #[error("it breaks the rules of HTTP/2, or a bound on its use")]
    Http2,
}

/// Digits alone: `str::parse` would take a sign too.
pub(crate) fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|_| text.iter().all(u8::is_ascii_digit))?.parse().ok()
}

pub(crate) fn strip_prefix<'a>(text: &'a [u8], any_case: &str) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(any_case.len())?;
    start.eq_ignore_ascii_case(any_case.as_bytes()).then_some(rest)
}
