//! Reads a request's head more leniently than any server does. What a strict parser took for
//! another protocol would pass unchecked.

use std::net::IpAddr;

use super::GateRefusal;

const HTTP_2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const MAX_NAME_BYTES: usize = 253;

/// How the body after a head ends.
pub(super) enum BodyLength {
    Length(u64),
    Chunked,
}

/// Whether more text could make `line` the first line of a request.
pub(super) fn could_begin(line: &[u8]) -> bool {
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    line.trim_ascii_start().first().is_none_or(is_token)
        && !line.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// Whether an unfinished line is so like a request's that its end is sure to follow.
pub(super) fn surely_begins(line: &[u8]) -> bool {
    let mut words = words(line);
    words.next().is_some_and(|method| method.iter().all(u8::is_ascii_uppercase))
        && words
            .next()
            .is_some_and(|target| target.starts_with(b"/") || authority(target).is_some())
}

/// No browser speaks HTTP/2 without TLS, so that counts as another protocol.
pub(super) fn begins(line: &[u8]) -> bool {
    let version = words(line).skip(1).last().and_then(|word| word.get(..5));
    version.is_some_and(|it| it.eq_ignore_ascii_case(b"HTTP/"))
        && line.trim_ascii() != HTTP_2_PREFACE
}

pub(super) fn judge(head: &[u8], served: &[String]) -> Result<BodyLength, GateRefusal> {
    let mut lines = head.split(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let (mut has_host, mut body) = (false, BodyLength::Length(0));
    for line in lines {
        let Some(colon) = line.iter().position(|&byte| byte == b':') else { continue };
        let (name, value) = (line[..colon].trim_ascii(), line[colon + 1..].trim_ascii());
        if name.eq_ignore_ascii_case(b"Host") {
            check(value, served)?;
            has_host = true;
        } else if name.eq_ignore_ascii_case(b"Transfer-Encoding") {
            if value.to_ascii_lowercase().ends_with(b"chunked") {
                body = BodyLength::Chunked;
            }
        } else if name.eq_ignore_ascii_case(b"Content-Length")
            && !matches!(body, BodyLength::Chunked)
        {
            let length = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
            body =
                BodyLength::Length(length.ok_or(GateRefusal::Request("its length is no number"))?);
        }
    }
    if let Some(authority) = words(first).nth(1).and_then(authority) {
        check(authority, served)?;
    }
    // Health checks send HTTP/1.0 without one, and a browser never does.
    if !has_host && !first.trim_ascii().ends_with(b"/1.0") {
        return Err(GateRefusal::Request("it has no Host header"));
    }
    Ok(body)
}

/// Any port will do: an SSH tunnel or a reverse proxy may stand in front.
fn check(authority: &[u8], served: &[String]) -> Result<(), GateRefusal> {
    let authority = String::from_utf8_lossy(authority).to_ascii_lowercase();
    let with_port =
        authority.rsplit_once(':').filter(|(_, port)| port.bytes().all(|it| it.is_ascii_digit()));
    let name = with_port.map_or(&*authority, |(name, _)| name);
    let name = name.strip_suffix('.').unwrap_or(name);
    let name = name.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(name);

    let is_plain = name.len() <= MAX_NAME_BYTES
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    if !is_plain {
        return Err(GateRefusal::Request("its host is malformed"));
    }
    // Browsers never ask DNS for a name under localhost (RFC 6761).
    let is_loopback = name.rsplit('.').next() == Some("localhost")
        || name.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback());
    if is_loopback || served.iter().any(|host| host == name) {
        return Ok(());
    }
    Err(GateRefusal::Host(name.to_owned()))
}

/// Of a target that is a whole URL.
fn authority(target: &[u8]) -> Option<&[u8]> {
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    target[scheme..].strip_prefix(b"://")?.split(|byte| b"/?".contains(byte)).next()
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
