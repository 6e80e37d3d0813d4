//! Rules that narrow a host to methods and paths.
//!
//! A request is never rewritten into a normal form, since origins disagree on what that is. One
//! that an origin could read as another request is refused.

mod overrides;
mod rule;
mod segment;

use std::fmt;

pub use self::overrides::is_override;
use self::rule::{METHODS, WEBSOCKET};
pub use self::rule::{Rule, RuleError};

/// The only requests that one host may get. With no rule it gets none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rules(Vec<Rule>);

/// A request as the origin would get it.
#[derive(Debug, Clone, Copy)]
pub struct RuledRequest<'a> {
    pub method: &'a str,
    /// The path and the query.
    pub target: &'a [u8],
    pub headers: &'a [(String, Vec<u8>)],
    pub has_body: bool,
}

/// Why the rules say no. It holds no text of the request's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleDenial {
    /// With the method as a rule would name it, unless only `*` covers it.
    NoRule(Option<&'static str>),
    Ambiguous(Ambiguity),
}

/// What could make an origin read a request as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Ambiguity {
    #[error("its target does not begin with `/`, or holds a `#`")]
    Target,
    #[error("its path has a doubled slash")]
    DoubledSlash,
    #[error("its path has a segment of dots, such as `..`")]
    DotSegment,
    #[error("its path has a `\\`, a `;`, or an encoded `/`, `?`, `#`, `%` or control character")]
    Delimiter,
    #[error("its path goes beyond ASCII with something other than percent-encoded UTF-8 letters")]
    Encoding,
    #[error("a header names another method, path, host or framing")]
    Header,
    #[error("its query names another method")]
    Query,
    #[error("it is a GET, HEAD or OPTIONS with a body")]
    Body,
}

impl Rules {
    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter()
    }

    /// The first rule that allows `request`.
    pub fn check(&self, request: RuledRequest) -> Result<&Rule, RuleDenial> {
        let path = request.path().map_err(RuleDenial::Ambiguous)?;
        let method = request.ruled_method().map_err(RuleDenial::Ambiguous)?;
        if let Some(rule) = self.iter().find(|rule| rule.allows(method, path)) {
            return Ok(rule);
        }
        segment::check_all(path).map_err(RuleDenial::Ambiguous)?;
        Err(RuleDenial::NoRule(method))
    }
}

impl<'a> RuledRequest<'a> {
    /// Without its first slash, if nothing beside the path says where the request goes.
    fn path(&self) -> Result<&'a [u8], Ambiguity> {
        let target = self.target.strip_prefix(b"/").filter(|target| !target.contains(&b'#'));
        let mut parts = target.ok_or(Ambiguity::Target)?.splitn(2, |&byte| byte == b'?');
        let path = parts.next().unwrap_or_default();
        if parts.next().is_some_and(overrides::is_in_query) {
            return Err(Ambiguity::Query);
        }
        if self.headers.iter().any(|(name, value)| is_override(name, value)) {
            return Err(Ambiguity::Header);
        }
        // An origin that expects no body reads it as the next request.
        let is_method = |method: &&str| self.method.eq_ignore_ascii_case(method);
        if self.has_body && ["GET", "HEAD", "OPTIONS"].iter().any(is_method) {
            return Err(Ambiguity::Body);
        }
        Ok(path)
    }

    /// A WebSocket begins as a GET, but then carries whatever the app sends.
    fn ruled_method(&self) -> Result<Option<&'static str>, Ambiguity> {
        let offers = self.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("Upgrade"));
        let offers = Vec::from_iter(offers.map(|(_, value)| value.as_slice()));
        let is_websocket = |text: &[u8]| text.eq_ignore_ascii_case(WEBSOCKET.as_bytes());
        match offers[..] {
            [only] if is_websocket(only) => Ok((self.method == "GET").then_some(WEBSOCKET)),
            // Any other offer is taken out of the request, which leaves a plain GET.
            _ if offers.iter().any(|it| it.windows(WEBSOCKET.len()).any(is_websocket)) => {
                Err(Ambiguity::Header)
            }
            _ => Ok(METHODS.into_iter().find(|method| *method == self.method)),
        }
    }
}

impl FromIterator<Rule> for Rules {
    fn from_iter<All: IntoIterator<Item = Rule>>(rules: All) -> Self {
        Self(rules.into_iter().collect())
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.iter().map(Rule::to_string)).join(", "))
    }
}
