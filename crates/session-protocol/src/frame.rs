//! Frames: a call's number (4 bytes), a kind (1) and a length (4), big-endian, then the payload.

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Error, MAX_REQUEST};

/// The largest payload of any frame but a request.
pub const CHUNK: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
    /// Arrives after all that the command had written to the other two.
    Results,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Request,
    Data(Stream),
    /// From the client the end of the input, from the supervisor the reply.
    End,
    /// Lets the other end send this much more.
    Credit,
    Control,
    Cancel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Supervisor,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Frame {
    pub call: u32,
    pub kind: Kind,
    pub payload: Bytes,
}

/// A kind's place here is its number on the wire.
const KINDS: [Kind; 9] = [
    Kind::Request,
    Kind::Data(Stream::Stdin),
    Kind::Data(Stream::Stdout),
    Kind::Data(Stream::Stderr),
    Kind::Data(Stream::Results),
    Kind::End,
    Kind::Credit,
    Kind::Control,
    Kind::Cancel,
];

impl Frame {
    /// Judges the header before it reserves memory for the payload.
    pub async fn read(reader: &mut (impl AsyncRead + Unpin), from: Side) -> Result<Self, Error> {
        let call = reader.read_u32().await?;
        let kind = KINDS.get(usize::from(reader.read_u8().await?));
        let kind = *kind.filter(|kind| kind.may_come_from(from)).ok_or(Error::Broken("kind"))?;
        let length = reader.read_u32().await? as usize;
        if length > if kind == Kind::Request { MAX_REQUEST } else { CHUNK } {
            return Err(Error::Broken("length"));
        }
        let mut payload = vec![0; length];
        reader.read_exact(&mut payload).await?;
        Ok(Self { call, kind, payload: payload.into() })
    }

    pub async fn write(&self, writer: &mut (impl AsyncWrite + Unpin)) -> Result<(), Error> {
        let kind = KINDS.iter().position(|kind| *kind == self.kind).expect("KINDS has them all");
        writer.write_u32(self.call).await?;
        writer.write_u8(kind as u8).await?;
        writer.write_u32(self.payload.len() as u32).await?;
        Ok(writer.write_all(&self.payload).await?)
    }
}

impl Kind {
    fn may_come_from(self, side: Side) -> bool {
        match self {
            Self::End | Self::Credit => true,
            Self::Request | Self::Control | Self::Cancel | Self::Data(Stream::Stdin) => {
                side == Side::Client
            }
            Self::Data(_) => side == Side::Supervisor,
        }
    }
}
