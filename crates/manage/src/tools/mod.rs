//! The agent tools: commands, files and Python in a sandbox, built on a session.

mod repl;
mod sandbox;
pub(crate) mod shell;

pub use self::repl::{Evaluation, Repl};
pub use self::sandbox::{Command, Sandbox};

/// Gets all output as it is written. While it is full, the writer is held up.
pub(crate) type Tap = tokio::sync::mpsc::Sender<(session_protocol::Stream, bytes::Bytes)>;
