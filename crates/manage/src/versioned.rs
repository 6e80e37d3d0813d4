//! Reads the stored formats, each of which is JSON with a `version`.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::Hint;

/// `what` names the thing in an error.
pub(crate) fn parse<T: DeserializeOwned>(what: &str, known: u64, json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        #[serde(alias = "v")]
        version: u64,
    }
    let damaged = || format!("{what} is damaged");
    let Versioned { version } = serde_json::from_slice(json).with_context(damaged)?;
    if version != known {
        return Err(anyhow!("{what} has version {version}, and this manage reads {known}")
            .hint("upgrade manage"));
    }
    serde_json::from_slice(json).with_context(damaged)
}
