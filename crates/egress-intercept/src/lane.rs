//! One direction of an intercepted connection.

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::InterceptError;

/// The most that one TLS record holds.
const READ_BYTES: usize = 16 << 10;

pub(crate) type Reader<'a> = &'a mut (dyn AsyncRead + Unpin + Send);
pub(crate) type Writer<'a> = &'a mut (dyn AsyncWrite + Unpin + Send);

/// Its user turns `arrived` into `out`. Nothing is read while something is unsent, so a slow
/// receiver slows the sender. Every method can be cancelled without loss.
pub(crate) struct Lane<'a> {
    pub(crate) arrived: BytesMut,
    pub(crate) out: Vec<u8>,
    sent: usize,
    from: Reader<'a>,
    to: Writer<'a>,
}

/// Why a lane cannot go on. Either peer may hang up at any time, as in a plain tunnel.
pub(crate) enum Halt {
    SenderGone,
    ReceiverGone,
    Failed(InterceptError),
}

impl<'a> Lane<'a> {
    pub(crate) fn new(from: Reader<'a>, to: Writer<'a>) -> Self {
        Self { arrived: BytesMut::new(), out: Vec::new(), sent: 0, from, to }
    }

    pub(crate) async fn send(&mut self) -> Result<(), Halt> {
        while self.sent < self.out.len() {
            match self.to.write(&self.out[self.sent..]).await {
                Ok(written @ 1..) => self.sent += written,
                _ => return Err(Halt::ReceiverGone),
            }
        }
        self.sent = 0;
        self.out.clear();
        self.out.shrink_to(2 * READ_BYTES);
        self.to.flush().await.map_err(|_| Halt::ReceiverGone)
    }

    /// Sends, then waits for more. False if the sender has finished.
    pub(crate) async fn advance(&mut self) -> Result<bool, Halt> {
        self.send().await?;
        if self.arrived.is_empty() && self.arrived.try_reclaim(4 * READ_BYTES) {
            // It grew for one large message.
            self.arrived = BytesMut::new();
        }
        self.arrived.reserve(READ_BYTES);
        let read = self.from.read_buf(&mut self.arrived).await;
        read.map(|count| count > 0).map_err(|_| Halt::SenderGone)
    }

    /// Advances in the middle of a message.
    pub(crate) async fn more(&mut self) -> Result<(), Halt> {
        self.advance().await?.then_some(()).ok_or(Halt::SenderGone)
    }

    /// Advances until `length` bytes have arrived.
    pub(crate) async fn gather(&mut self, length: usize) -> Result<(), Halt> {
        while self.arrived.len() < length {
            self.more().await?;
        }
        Ok(())
    }

    /// Sends, and tells the receiver that this was all.
    pub(crate) async fn close(&mut self) -> Result<(), Halt> {
        self.send().await?;
        self.to.shutdown().await.map_err(|_| Halt::ReceiverGone)
    }
}

impl From<InterceptError> for Halt {
    fn from(failure: InterceptError) -> Self {
        Self::Failed(failure)
    }
}
