//! The arguments of the tools. Their comments are what a model reads in the schemas.

use std::time::Duration;

use rmcp::schemars::{self, JsonSchema};
use serde::{Deserialize, Serialize};

pub(super) const LONGEST_CALL: Duration = Duration::from_secs(120);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Bash {
    /// The script to run with `bash -c`.
    pub(super) command: String,
    #[serde(default)]
    pub(super) timeout_ms: Timeout,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Python {
    /// Statements. The value of a last expression is returned.
    pub(super) code: String,
    #[serde(default)]
    pub(super) timeout_ms: Timeout,
}

/// Milliseconds until it is stopped: 30000 by default, and clamped to 1000..120000.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(inline, extend("default" = 30_000))]
pub(super) struct Timeout(#[schemars(with = "f64")] Option<f64>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// The folder.
    #[serde(default = "here")]
    pub(super) path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    pub(super) path: String,
    /// The byte to begin at, such as the nextStart of an earlier answer. Leave it out to see a
    /// picture.
    pub(super) start: Option<u64>,
    /// How many lines to skip from there.
    #[serde(default)]
    pub(super) offset: u64,
    /// The most lines to return.
    pub(super) limit: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    pub(super) path: String,
    pub(super) content: String,
    #[serde(default)]
    pub(super) encoding: Encoding,
}

/// How `content` stands for the file's bytes.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) enum Encoding {
    #[default]
    #[serde(rename = "utf-8")]
    Text,
    #[serde(rename = "base64")]
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    pub(super) path: String,
    /// The exact text to replace.
    pub(super) old: String,
    pub(super) new: String,
    /// Replace every occurrence. Otherwise there must be exactly one.
    #[serde(default)]
    pub(super) replace_all: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grep {
    /// A regular expression, unless `literal`.
    pub(super) pattern: String,
    /// The file or folder to search.
    #[serde(default = "here")]
    pub(super) path: String,
    /// Search only the files that match this, such as `*.py`.
    pub(super) glob: Option<String>,
    #[serde(default)]
    pub(super) literal: bool,
    #[serde(default)]
    pub(super) ignore_case: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Glob {
    /// `*` stays within a name and `**` crosses folders, as in `**/*.py`.
    pub(super) pattern: String,
    /// The folder to search.
    #[serde(default = "here")]
    pub(super) path: String,
}

impl Timeout {
    pub(super) fn clamped(&self) -> Duration {
        let asked = Duration::from_millis(self.0.unwrap_or(30_000.0) as u64);
        asked.clamp(Duration::from_secs(1), LONGEST_CALL)
    }
}

fn here() -> String {
    ".".to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_timeout_has_a_default_and_is_clamped() {
        let clamped = |given: Value| {
            let call: Bash =
                serde_json::from_value(json!({"command": "", "timeout_ms": given})).unwrap();
            call.timeout_ms.clamped().as_millis()
        };
        let given = [json!(null), json!(-5), json!(0), json!(2500), json!(2500.5), json!(1e30)];
        assert_eq!(given.map(clamped), [30_000, 1000, 1000, 2500, 2500, 120_000]);
    }
}
