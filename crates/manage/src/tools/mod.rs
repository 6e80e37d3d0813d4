//! The agent tools: commands, files and Python in a sandbox, built on a session.

pub(crate) mod copy;
mod repl;
mod sandbox;

pub use self::repl::{Evaluation, Repl};
pub use self::sandbox::{Command, Sandbox};
