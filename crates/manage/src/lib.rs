//! Runs unreviewed apps in hardened, time-limited Docker Compose projects.

mod audit;
mod bridge;
mod cli;
mod compose;
mod credentials;
mod data;
mod engine;
mod error;
mod folder;
mod homes;
mod image;
mod instance;
mod interpolate;
mod launch;
mod lock;
mod mcp;
mod mounts;
mod owner;
mod pipe;
mod plan;
mod process;
mod random;
mod runtime;
mod scratch;
mod secret_files;
mod session;
mod settings;
mod signals;
mod spec;
mod stack;
mod station;
mod tarball;
mod text_file;
mod tools;
mod ui;
mod upkeep;
mod verify;
mod versioned;
mod workspace;

#[doc(hidden)]
pub use cli::main;
pub use session::{Captured, Found};
pub use session_protocol::{Entry, EntryKind, Failure, FailureKind, Match, Search, Skipped};
pub use tools::{Command, Evaluation, Repl, Sandbox};
