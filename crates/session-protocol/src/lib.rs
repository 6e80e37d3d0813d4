//! The protocol between `manage` and the supervisor.
//!
//! A session is one byte stream. Each end sends a greeting line with its version, and then frames.
//! Many calls run in it at once: a [`Request`], data both ways, and one reply.

pub mod archive;
mod call;
mod connection;
mod describe;
mod error;
mod failure;
mod frame;
mod job;
mod message;
mod staged;
mod supervision;

pub use call::{BlockingReader, BlockingWriter, CallEvent, Receiver, Sender};
pub use connection::{Client, Incoming, serve};
pub use describe::describe;
pub use error::Error;
pub use failure::{At, Failure, FailureKind};
pub use frame::{CHUNK, Stream};
pub use job::{JobStatus, Parting};
pub use message::*;
pub use staged::Staged;
pub use supervision::*;

const GREETING: &str = "paddock-session 1\n";
const MAX_REQUEST: usize = 16 << 20;
