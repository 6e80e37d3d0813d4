//! What a door asks of the proxy. A connection takes two lines, one for each direction.

use std::io;

/// The most data in one call or answer.
pub const MAX_CHUNK: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call<'a> {
    /// Opens a connection that lasts as long as this line. The answer is its number.
    Open,
    /// On the line that opened the connection. No data ends the direction.
    Send(&'a [u8]),
    /// Waits for data from the connection with this number. None means that it has ended.
    Receive([u8; 4]),
}

/// The outcome of a call, as it travels.
pub struct Answer(pub Vec<u8>);

impl<'a> Call<'a> {
    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::Open => b"o".into(),
            Self::Send(data) => [b"s", data].concat(),
            Self::Receive(number) => [b"r", &number[..]].concat(),
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        match bytes {
            b"o" => Some(Self::Open),
            [b's', data @ ..] => Some(Self::Send(data)),
            [b'r', number @ ..] => number.try_into().ok().map(Self::Receive),
            _ => None,
        }
    }
}

impl Answer {
    pub fn new(outcome: io::Result<Vec<u8>>) -> Self {
        let succeeded = outcome.is_ok();
        let mut bytes = outcome.unwrap_or_default();
        bytes.push(succeeded.into());
        Self(bytes)
    }

    pub fn outcome(mut self) -> io::Result<Vec<u8>> {
        match self.0.pop() {
            Some(1) => Ok(self.0),
            _ => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}
