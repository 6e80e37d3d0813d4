//! One rule: how it is written, and what it matches.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::segment;

pub(super) const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
pub(super) const WEBSOCKET: &str = "WEBSOCKET";
const ANY: &str = "*";
const MAX_PATH_BYTES: usize = 512;

/// A method and a path, such as `GET /team/*`.
///
/// A `*` stands for one segment, or at the end for all the rest. Any other segment matches only as
/// it is spelled.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    method: String,
    path: String,
}

/// Says what is wrong with a rule, and what to write instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{shown:?} is not a rule: {fault}")]
pub struct RuleError {
    shown: String,
    fault: Fault,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("write one method and one path, such as `GET /team/*`; a comma begins the next rule")]
    Shape,
    #[error("the method is one of {}, {WEBSOCKET}, or `*` for any", METHODS.join(", "))]
    Method,
    #[error("write the path alone, from its first slash, such as `GET /team/*`")]
    NoSlash,
    #[error("a rule holds for any query, so end it before the `?` or `#`")]
    Query,
    #[error("a wildcard is a `*` alone between slashes, as in `/team/*/issues` or `/team/app/*`")]
    Wildcard,
    #[error("write what is not ASCII percent-encoded, as clients send it")]
    Unicode,
    #[error("a path has at most {MAX_PATH_BYTES} characters; end it sooner, with `/*`")]
    TooLong,
    #[error("{0}, which no request may have; write the plain path")]
    Ambiguous(super::Ambiguity),
}

impl Rule {
    /// `*` for any.
    pub fn method(&self) -> &str {
        &self.method
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// `path` lacks its first slash.
    pub(super) fn allows(&self, method: Option<&str>, path: &[u8]) -> bool {
        let is_named = |method| method == self.method || (method == "HEAD" && self.method == "GET");
        (self.method == ANY || method.is_some_and(is_named)) && self.matches(path)
    }

    fn matches(&self, path: &[u8]) -> bool {
        let mut patterns = self.path[1..].split('/').peekable();
        let mut segments = path.splitn(patterns.clone().count(), |&byte| byte == b'/');
        while let Some(pattern) = patterns.next() {
            let Some(segment) = segments.next() else { return false };
            let fits = match pattern {
                ANY if patterns.peek().is_none() => segment::check_all(segment).is_ok(),
                ANY => segment::check(segment).is_ok(),
                _ => with_capital_escapes(segment).eq(with_capital_escapes(pattern.as_bytes())),
            };
            if !fits {
                return false;
            }
        }
        true
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        // A pasted URL may hold a password or a key, and errors get logged.
        let shown = text.split(['?', '@']).next().filter(|_| !text.contains("://"));
        let shown = shown.or(text.split_inclusive("://").next()).unwrap_or_default();
        let more = if shown.len() < text.len() { "..." } else { "" };
        parse(text).map_err(|fault| RuleError { shown: format!("{shown:.80}{more}"), fault })
    }
}

fn parse(text: &str) -> Result<Rule, Fault> {
    let [method, path] = Vec::from_iter(text.split_whitespace())[..] else {
        return Err(Fault::Shape);
    };
    let method = method.to_ascii_uppercase();
    if !METHODS.contains(&method.as_str()) && ![WEBSOCKET, ANY].contains(&method.as_str()) {
        return Err(Fault::Method);
    }
    let segments = path.strip_prefix('/').ok_or(Fault::NoSlash)?;
    let is_half_wild = |segment: &str| segment != ANY && segment.contains(['*', '{', '}']);
    let faults = [
        (path.contains(['?', '#']), Fault::Query),
        (path.contains(','), Fault::Shape),
        (segments.split('/').any(is_half_wild), Fault::Wildcard),
        (!path.is_ascii(), Fault::Unicode),
        (path.len() > MAX_PATH_BYTES, Fault::TooLong),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(applies, _)| *applies) {
        return Err(fault);
    }
    // Some APIs name a thing `team%2Fapp`. Whoever spells that out means it, however it is read.
    let unescaped = segments.replace("%2F", "/").replace("%2f", "/");
    segment::check_all(unescaped.as_bytes()).map_err(Fault::Ambiguous)?;
    Ok(Rule { method, path: path.to_owned() })
}

/// `%2f` and `%2F` are the same to everyone.
fn with_capital_escapes(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().enumerate().map(|(at, byte)| {
        let is_escaped = text[at.saturating_sub(2)..at].contains(&b'%');
        if is_escaped { byte.to_ascii_uppercase() } else { *byte }
    })
}

impl TryFrom<String> for Rule {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.method, self.path)
    }
}
