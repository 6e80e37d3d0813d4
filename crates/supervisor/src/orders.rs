//! What a container of a pod is told.

use std::env;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use wire::pod::VARIABLE;

/// `None` outside a pod.
pub fn given<T: DeserializeOwned>() -> Result<Option<T>> {
    let parsed = env::var_os(VARIABLE).map(|json| serde_json::from_slice(json.as_encoded_bytes()));
    parsed.transpose().context(VARIABLE)
}

pub fn required<T: DeserializeOwned>() -> Result<T> {
    given()?.with_context(|| format!("{VARIABLE} is not set"))
}
