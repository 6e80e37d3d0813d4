//! What the supervisor's binary does only in a pod, apart from the [`steward`]'s work on files.

pub mod crowd;
pub mod door;
pub mod owner;

use std::env;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use wire::pod::VARIABLE;

/// What this container was told. `None` outside a pod.
pub fn orders<T: DeserializeOwned>() -> Result<Option<T>> {
    let parsed = env::var_os(VARIABLE).map(|json| serde_json::from_slice(json.as_encoded_bytes()));
    parsed.transpose().context(VARIABLE)
}

pub fn required_orders<T: DeserializeOwned>() -> Result<T> {
    orders()?.with_context(|| format!("{VARIABLE} is not set"))
}
