//! Rules that narrow a host to methods and paths.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A method and a path, such as `GET /team/*`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    method: String,
    path: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected a method and a path, such as `GET /team/*`")]
pub struct RuleError;

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        match Vec::from_iter(text.split_whitespace())[..] {
            [method, path] if path.starts_with('/') => {
                Ok(Self { method: method.to_ascii_uppercase(), path: path.to_owned() })
            }
            _ => Err(RuleError),
        }
    }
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
