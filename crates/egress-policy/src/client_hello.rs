//! Finds the server name in a TLS ClientHello (RFC 8446, sections 4.1.2 and 5.1; RFC 6066).
//!
//! Whatever an origin could read in two ways, such as two names, is refused.

use crate::Hostname;

/// On the wire, record headers included. A hello with post-quantum key shares has about 2 KiB.
pub const MAX_HELLO_BYTES: usize = 16 * 1024;

const HANDSHAKE_RECORD: u8 = 22;
const RECORD_HEADER: usize = 5;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME_EXTENSION: [u8; 2] = [0, 0];
const HOST_NAME: [u8; 1] = [0];

/// Takes a connection's first bytes in pieces of any size, and keeps them to be passed on.
#[derive(Debug, Default)]
pub struct HelloReader {
    received: Vec<u8>,
    /// Where the next record starts in `received`.
    next_record: usize,
    /// The contents of the records before it.
    message: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum HelloError {
    #[error("the client did not begin with a well-formed TLS ClientHello")]
    NotTls,
    #[error("the TLS ClientHello is over {MAX_HELLO_BYTES} bytes")]
    TooLarge,
    #[error("the TLS ClientHello does not name exactly one host")]
    NoServerName,
}

impl HelloReader {
    /// Returns the name once the hello is whole, and `None` while more is needed.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Option<Hostname>, HelloError> {
        self.received.extend_from_slice(bytes);
        while self.take_record()? {
            let [kind, high, middle, low, ref body @ ..] = self.message[..] else { continue };
            let length = big_endian(&[high, middle, low]);
            if kind != CLIENT_HELLO || body.len() > length {
                return Err(HelloError::NotTls);
            }
            if length > MAX_HELLO_BYTES {
                return Err(HelloError::TooLarge);
            }
            if body.len() == length {
                return server_name(body).map(Some);
            }
        }
        Ok(None)
    }

    /// Everything that was pushed, unchanged.
    pub fn into_bytes(self) -> Vec<u8> {
        self.received
    }

    /// Returns whether a whole record was there.
    fn take_record(&mut self) -> Result<bool, HelloError> {
        let rest = &self.received[self.next_record..];
        let length = match *rest {
            [HANDSHAKE_RECORD, 3, _, 0, 0, ..] => return Err(HelloError::NotTls),
            [HANDSHAKE_RECORD, 3, _, high, low, ..] => big_endian(&[high, low]),
            [] | [HANDSHAKE_RECORD] | [HANDSHAKE_RECORD, 3, ..] => return Ok(false),
            _ => return Err(HelloError::NotTls),
        };
        let end = RECORD_HEADER + length;
        if self.next_record + end > MAX_HELLO_BYTES {
            return Err(HelloError::TooLarge);
        }
        let Some(contents) = rest.get(RECORD_HEADER..end) else { return Ok(false) };
        self.message.extend_from_slice(contents);
        self.next_record += end;
        Ok(true)
    }
}

fn server_name(hello: &[u8]) -> Result<Hostname, HelloError> {
    let mut extensions = extensions(Unread(hello))?;
    let mut found = None;
    while !extensions.0.is_empty() {
        let (kind, contents) = (extensions.fixed(2)?, extensions.prefixed(2)?);
        if kind == SERVER_NAME_EXTENSION && found.replace(contents).is_some() {
            return Err(HelloError::NoServerName);
        }
    }
    found.and_then(only_name).ok_or(HelloError::NoServerName)
}

fn extensions(mut hello: Unread<'_>) -> Result<Unread<'_>, HelloError> {
    hello.fixed(2 + 32)?; // version and random
    hello.prefixed(1)?; // session id
    hello.prefixed(2)?; // cipher suites
    hello.prefixed(1)?; // compression methods
    if hello.0.is_empty() { Ok(hello) } else { hello.last(2) }
}

fn only_name(extension: Unread<'_>) -> Option<Hostname> {
    let mut names = extension.last(2).ok()?;
    if names.fixed(1).ok()? != HOST_NAME {
        return None;
    }
    str::from_utf8(names.last(2).ok()?.0).ok()?.parse().ok()
}

/// The fields of a TLS structure that are yet to be read.
struct Unread<'a>(&'a [u8]);

impl<'a> Unread<'a> {
    fn fixed(&mut self, length: usize) -> Result<&'a [u8], HelloError> {
        self.0.split_off(..length).ok_or(HelloError::NotTls)
    }

    /// A field whose length is in its first `width` bytes.
    fn prefixed(&mut self, width: usize) -> Result<Self, HelloError> {
        let length = big_endian(self.fixed(width)?);
        self.fixed(length).map(Unread)
    }

    /// A prefixed field that nothing may follow.
    fn last(mut self, width: usize) -> Result<Self, HelloError> {
        let field = self.prefixed(width)?;
        if self.0.is_empty() { Ok(field) } else { Err(HelloError::NotTls) }
    }
}

fn big_endian(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}
