use bytes::{Buf, BytesMut};
use memchr::memchr;

use super::{Fields, Malformed, number};

pub(super) const MAX_LINE_BYTES: usize = 64 << 10;

pub(crate) struct RequestHead {
    pub(crate) method: String,
    pub(crate) target: Vec<u8>,
    /// Otherwise 1.0.
    pub(crate) is_1_1: bool,
    pub(crate) fields: Fields,
}

pub(crate) struct ResponseHead {
    pub(crate) is_1_1: bool,
    pub(crate) status: u64,
    pub(crate) reason: Vec<u8>,
    pub(crate) fields: Fields,
}

impl RequestHead {
    /// `None` until the whole head has arrived.
    pub(crate) fn take(arrived: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        take_head(arrived, |[method, target, version]| {
            Self::check_line(method, target).ok()?;
            let (method, target) = (String::from_utf8_lossy(method).into_owned(), target.to_vec());
            let is_1_1 = is_1_1(version)?;
            Some(move |fields| Self { method, target, is_1_1, fields })
        })
    }

    /// Whether the two can stand in a first line, as an origin may put them even from HTTP/2.
    pub(crate) fn check_line(method: &[u8], target: &[u8]) -> Result<(), Malformed> {
        let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        let splits = |byte: &u8| byte.is_ascii_control() || *byte == b' ';
        if target.len() > MAX_LINE_BYTES {
            return Err(Malformed::LongLine);
        }
        let is_sound = method.iter().all(is_token) && !target.iter().any(splits);
        (is_sound && !method.is_empty() && !target.is_empty())
            .then_some(())
            .ok_or(Malformed::FirstLine)
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        write_line([self.method.as_bytes(), &self.target, version(self.is_1_1)], out);
        self.fields.write(out);
    }
}

impl ResponseHead {
    pub(crate) fn take(arrived: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        take_head(arrived, |[version, status, reason]| {
            let status = number(status).filter(|status| (100..1000).contains(status))?;
            let (is_1_1, reason) = (is_1_1(version)?, reason.to_vec());
            Some(move |fields| Self { is_1_1, status, reason, fields })
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        write_line([version(self.is_1_1), self.status.to_string().as_bytes(), &self.reason], out);
        self.fields.write(out);
    }
}

/// `read_line` gets the three parts of the first line, of which the last may hold spaces.
fn take_head<Head, Finish: FnOnce(Fields) -> Head>(
    arrived: &mut BytesMut,
    read_line: impl FnOnce([&[u8]; 3]) -> Option<Finish>,
) -> Result<Option<Head>, Malformed> {
    // Some peers end a body with a line break too many.
    arrived.advance(arrived.iter().take_while(|byte| b"\r\n".contains(byte)).count());
    let Some(end) = memchr(b'\n', &arrived[..arrived.len().min(MAX_LINE_BYTES)]) else {
        return if arrived.len() < MAX_LINE_BYTES { Ok(None) } else { Err(Malformed::LongLine) };
    };
    let line = arrived[..end].strip_suffix(b"\r").unwrap_or(&arrived[..end]);
    let mut parts = line.splitn(3, |&byte| byte == b' ');
    let finish = read_line([(); 3].map(|()| parts.next().unwrap_or_default()));
    let finish = finish.ok_or(Malformed::FirstLine)?;
    let Some((length, fields)) = Fields::parse(&arrived[end + 1..])? else { return Ok(None) };
    arrived.advance(end + 1 + length);
    Ok(Some(finish(fields)))
}

fn write_line([first, second, third]: [&[u8]; 3], out: &mut Vec<u8>) {
    for part in [first, b" ", second, b" ", third, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

fn is_1_1(text: &[u8]) -> Option<bool> {
    [true, false].into_iter().find(|&is_1_1| version(is_1_1) == text)
}

fn version(is_1_1: bool) -> &'static [u8] {
    if is_1_1 { b"HTTP/1.1" } else { b"HTTP/1.0" }
}
