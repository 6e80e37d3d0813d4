//! The agent tools: commands, files and Python in a sandbox, built on a session.

mod repl;
mod sandbox;
pub(crate) mod shell;

pub use self::repl::{Evaluation, Repl};
pub use self::sandbox::{Command, Sandbox};
