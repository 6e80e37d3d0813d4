//! The streams that a back end hands out.

use std::io;
use std::pin::Pin;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use tokio::io::{AsyncRead, AsyncWrite};

pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// A two-way byte stream to a program of ours in a container.
pub struct Duplex {
    /// The program's stdout. What it writes to stderr arrives as a read error.
    pub reader: Pin<Box<dyn AsyncRead + Send>>,
    pub writer: Pin<Box<dyn AsyncWrite + Send>>,
}

/// Something that takes a helper container, with the means to remove that.
#[must_use]
pub struct Lent<T> {
    pub value: T,
    pub give_back: BoxFuture<'static, Result<()>>,
}
