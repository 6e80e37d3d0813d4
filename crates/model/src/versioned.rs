//! Reads the stored formats, each of which is JSON with a `version`.

use anyhow::{Context, Result, anyhow};
use report::Hint;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Reads any version up to `latest`, for a format in which a later one only adds fields.
/// `what` names the thing in an error.
pub fn parse<T: DeserializeOwned>(what: &str, latest: u64, json: &[u8]) -> Result<T> {
    of(what, latest, json)?;
    serde_json::from_slice(json).with_context(|| format!("{what} is damaged"))
}

/// The version of `json`, unless it is one that we cannot read.
pub(crate) fn of(what: &str, latest: u64, json: &[u8]) -> Result<u64> {
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(alias = "v")]
        version: u64,
    }
    let Versioned { version } =
        serde_json::from_slice(json).with_context(|| format!("{what} is damaged"))?;
    if !(1..=latest).contains(&version) {
        return Err(anyhow!("{what} has version {version}, and this manage reads {latest}")
            .hint("upgrade manage"));
    }
    Ok(version)
}
