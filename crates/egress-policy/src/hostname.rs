use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// An exact DNS name in lower case, without its final dot. Never an address or a pattern.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Hostname(String);

/// Says what is wrong with a name, and what to write instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{shown:?} is not a host name: {fault}")]
pub struct HostnameError {
    shown: String,
    fault: Fault,
}

impl Hostname {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// False for a name without a dot, and under a domain that is reserved for other uses.
    pub fn could_be_public(&self) -> bool {
        let reserved = ["arpa", "internal", "invalid", "local", "localhost"];
        self.0.rsplit_once('.').is_some_and(|(_, top)| !reserved.contains(&top))
    }

    /// Also takes the `https://`, `:443` and `/` around a name, which say nothing more than it does.
    /// A path or another port would promise a limit that a tunnel does not have.
    pub fn typed(text: &str) -> Result<Self, HostnameError> {
        let name = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => rest,
            _ => text,
        };
        let name = name.strip_suffix('/').unwrap_or(name);
        parse(name.strip_suffix(":443").unwrap_or(name)).map_or_else(|| text.parse(), Ok)
    }
}

impl HostnameError {
    pub(crate) fn is_address(&self) -> bool {
        self.fault == Fault::Address
    }
}

impl FromStr for Hostname {
    type Err = HostnameError;

    fn from_str(text: &str) -> Result<Self, HostnameError> {
        parse(text).ok_or_else(|| HostnameError { shown: shown(text), fault: diagnose(text) })
    }
}

impl TryFrom<String> for Hostname {
    type Error = HostnameError;

    fn try_from(text: String) -> Result<Self, HostnameError> {
        text.parse()
    }
}

impl fmt::Display for Hostname {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("it is empty; write a name such as api.example.com")]
    Empty,
    #[error("there are no wildcards; list each exact name, such as api.example.com")]
    Wildcard,
    #[error("it is an IP address; write the host's name, or use `forwards` for a local service")]
    Address,
    #[error("write only the name, {0}; tunnels always go to port 443, and to every path")]
    Url(Hostname),
    #[error(
        "it holds a space, comma, semicolon or line break; write each name as an entry of its own"
    )]
    Several,
    #[error("it is not ASCII; write its xn-- form")]
    Unicode,
    #[error("a name has at most {MAX_NAME} characters, and {MAX_LABEL} between dots")]
    TooLong,
    #[error("write letters, digits and hyphens between dots, such as api.example.com")]
    Malformed,
}

/// The one rule. [`diagnose`] only words a refusal.
fn parse(text: &str) -> Option<Hostname> {
    let name = text.strip_suffix('.').unwrap_or(text);
    let valid = name.len() <= MAX_NAME && name.split('.').all(is_label) && !ends_in_number(name);
    valid.then(|| Hostname(name.to_ascii_lowercase()))
}

fn is_label(label: &str) -> bool {
    (1..=MAX_LABEL).contains(&label.len())
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// Every spelling of an IPv4 address (127.1, 2130706433, 0x7f.0.0.1, 0177.0.0.1) ends in a number,
/// and no top-level domain is one.
fn ends_in_number(name: &str) -> bool {
    match name.rsplit('.').next().unwrap_or(name).as_bytes() {
        [] => false,
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

fn is_address(text: &str) -> bool {
    let bare = text.trim_start_matches('[').split([']', '%']).next().unwrap_or(text);
    let name = text.strip_suffix('.').unwrap_or(text);
    bare.parse::<Ipv6Addr>().is_ok() || (name.split('.').all(is_label) && ends_in_number(name))
}

fn diagnose(text: &str) -> Fault {
    let authority = without_scheme(text).split(['/', '?', '#']).next().unwrap_or(text);
    let host_and_port = authority.rsplit('@').next().unwrap_or(authority);
    let host = host_and_port.split(':').next().unwrap_or(host_and_port);
    if text.is_empty() {
        Fault::Empty
    } else if text.contains('*') || text.starts_with('.') {
        Fault::Wildcard
    } else if text.contains(|character: char| character.is_whitespace() || ",;".contains(character))
    {
        Fault::Several
    } else if !text.contains('@') && (is_address(host_and_port) || is_address(host)) {
        Fault::Address
    } else if let Some(name) = parse(host) {
        Fault::Url(name)
    } else if !text.is_ascii() {
        Fault::Unicode
    } else if text.len() > MAX_NAME || text.split('.').any(|label| label.len() > MAX_LABEL) {
        Fault::TooLong
    } else {
        Fault::Malformed
    }
}

fn without_scheme(text: &str) -> &str {
    text.split_once("://").map_or(text, |(_, rest)| rest)
}

/// A pasted URL may hold a password or a key, and errors get logged.
fn shown(text: &str) -> String {
    let text = text.split('?').next().unwrap_or(text);
    match text.rsplit_once('@') {
        Some((_, host)) => format!("...@{host:.80}"),
        None => format!("{text:.80}"),
    }
}
