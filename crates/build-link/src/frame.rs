//! Many lines on one byte stream: a line's number, a length, and a call or its answer.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::MAX_CHUNK;

/// A chunk, and room for what is wrapped around it.
const MAX_BYTES: usize = MAX_CHUNK + 1024;

pub struct LineFrame {
    pub line: u32,
    /// Empty when the line hangs up.
    pub body: Vec<u8>,
}

pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<LineFrame> {
    Ok(LineFrame { line: stream.read_u32().await?, body: read_sized(stream).await? })
}

/// The queue is bounded by the number of lines, each of which waits for its answer.
pub async fn write_all(
    mut frames: UnboundedReceiver<LineFrame>,
    stream: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    while let Some(LineFrame { line, body }) = frames.recv().await {
        let length = (body.len() as u32).to_be_bytes();
        stream.write_all(&[&line.to_be_bytes()[..], &length, &body].concat()).await?;
        stream.flush().await?;
    }
    Ok(())
}

pub(crate) async fn read_sized(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    if length > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too large"));
    }
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}
