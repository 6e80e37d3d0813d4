//! A container's job: the one command that goes on when its client has left, such as a coding agent.

use serde::{Deserialize, Serialize};

use crate::Exit;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStatus {
    pub has_terminal: bool,
    /// `None` while it runs.
    pub exit: Option<Exit>,
}

/// Why a client is no longer attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parting {
    Ended(Exit),
    /// Another client has attached.
    Replaced,
    /// It stopped reading, and would have held the job up.
    Stalled,
}
