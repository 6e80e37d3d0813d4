//! The agent tools: commands, files and Python in a sandbox, built on a session.

mod colours;
pub(crate) mod copy;
pub(crate) mod foreground;
mod repl;
mod sandbox;
pub(crate) mod screen;
pub(crate) mod shell;
mod terminal;

pub use self::repl::{Evaluation, Repl};
pub use self::sandbox::{Command, Sandbox};
