//! What sets a coding agent's instance apart. It has no app: the agent is begun in it as a job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub preset: String,
    pub install: Option<Install>,
}

/// What is run on the service's image, once, to put the agent there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Install {
    pub script: String,
    /// Its variables.
    pub args: BTreeMap<String, String>,
}
