//! Runs unreviewed apps in hardened, time-limited Docker Compose projects.

pub mod session;
mod tools;

pub use session::{Captured, Found};
pub use session_protocol::{Entry, EntryKind, Failure, FailureKind, Match, Search, Skipped};
pub use tools::{Command, Evaluation, Repl, Sandbox};
