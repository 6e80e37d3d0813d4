//! Runs unreviewed apps in hardened, time-limited Docker Compose projects.
//!
//! The library prints nothing. [`events::listen`] gets its notes and warnings.

mod agent;
mod backends;
mod cli;
mod coding_agent;
mod complaints;
mod credentials;
mod data;
mod disk;
mod instance;
mod launch;
#[cfg(test)]
mod lifecycle_tests;
mod mcp;
mod page;
mod ports;
mod python;
mod status;
mod tools;
mod unwritable;
mod upkeep;
mod verify;

#[doc(hidden)]
pub use backends::connect;
#[doc(hidden)]
pub use cli::main;
pub use report::events;
pub use session::{Captured, Found};
pub use session_protocol::{Entry, EntryKind, Failure, FailureKind, Match, Search, Skipped};
pub use tools::{Command, Evaluation, Repl, Sandbox};
