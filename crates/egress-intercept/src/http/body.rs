use bytes::{Buf, BytesMut};
use httparse::{Status, parse_chunk_size};

use super::{Fields, Malformed, number};

const MAX_CHUNK_LINE_BYTES: usize = 4 << 10;

/// How the end of a body is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
    UntilClosed,
}

/// Takes a body's content out of its framing.
pub(crate) enum BodyReader {
    Left(u64),
    ChunkSize,
    Chunk(u64),
    Trailers,
    UntilClosed,
}

pub(crate) enum BodyPiece {
    Content(BytesMut),
    /// More must arrive first.
    Wait,
    End {
        trailers: Fields,
    },
}

impl Framing {
    /// `None` if the head names none.
    pub(crate) fn of(fields: &Fields, is_1_1: bool) -> Result<Option<Self>, Malformed> {
        if fields.has("Transfer-Encoding") {
            let is_chunked = is_1_1 && fields.is("Transfer-Encoding", "chunked");
            return is_chunked.then_some(Some(Self::Chunked)).ok_or(Malformed::TransferCoding);
        }
        if !fields.has("Content-Length") {
            return Ok(None);
        }
        let mut lengths = fields.list("Content-Length").map(number);
        let length = lengths.next().flatten().filter(|&first| lengths.all(|it| it == Some(first)));
        length.map(|length| Some(Self::Length(length))).ok_or(Malformed::Length)
    }

    pub(crate) fn length(self) -> Option<u64> {
        if let Self::Length(length) = self { Some(length) } else { None }
    }

    /// Makes it the only framing that the head names.
    pub(crate) fn declare(self, fields: &mut Fields) {
        match self {
            Self::Length(length) => fields.set("Content-Length", length.to_string()),
            _ => fields.remove("Content-Length"),
        }
        match self {
            Self::Chunked => fields.set("Transfer-Encoding", "chunked"),
            _ => fields.remove("Transfer-Encoding"),
        }
    }
}

impl BodyReader {
    pub(crate) fn new(framing: Framing) -> Self {
        match framing {
            Framing::Length(length) => Self::Left(length),
            Framing::Chunked => Self::ChunkSize,
            Framing::UntilClosed => Self::UntilClosed,
        }
    }

    pub(crate) fn step(&mut self, arrived: &mut BytesMut) -> Result<BodyPiece, Malformed> {
        loop {
            match self {
                Self::Left(0) => return Ok(BodyPiece::End { trailers: Fields::default() }),
                _ if arrived.is_empty() => return Ok(BodyPiece::Wait),
                Self::UntilClosed => return Ok(BodyPiece::Content(arrived.split())),
                Self::Chunk(0) => match &arrived[..] {
                    [b'\r'] => return Ok(BodyPiece::Wait),
                    [b'\r', b'\n', ..] => {
                        arrived.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err(Malformed::Chunk),
                },
                Self::Left(left) | Self::Chunk(left) => {
                    let length = (*left).min(arrived.len() as u64);
                    *left -= length;
                    return Ok(BodyPiece::Content(arrived.split_to(length as usize)));
                }
                Self::ChunkSize => match parse_chunk_size(arrived) {
                    Ok(Status::Complete((line, size))) if arrived[0].is_ascii_hexdigit() => {
                        arrived.advance(line);
                        *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                    }
                    Ok(Status::Partial) if arrived.len() < MAX_CHUNK_LINE_BYTES => {
                        return Ok(BodyPiece::Wait);
                    }
                    _ => return Err(Malformed::Chunk),
                },
                Self::Trailers => {
                    let Some((length, trailers)) = Fields::parse(arrived)? else {
                        return Ok(BodyPiece::Wait);
                    };
                    arrived.advance(length);
                    return Ok(BodyPiece::End { trailers });
                }
            }
        }
    }
}

/// Writes nothing for no content, which would end the body.
pub(crate) fn write_chunk(content: &[u8], out: &mut Vec<u8>) {
    if !content.is_empty() {
        for part in [format!("{:x}\r\n", content.len()).as_bytes(), content, b"\r\n"] {
            out.extend_from_slice(part);
        }
    }
}

pub(crate) fn write_last_chunk(trailers: &Fields, out: &mut Vec<u8>) {
    out.extend_from_slice(b"0\r\n");
    trailers.write(out);
}
