//! Gathers evidence for `manage verify`, and judges none of it.
//!
//! The same program runs in an app's container and as the canaries that the app must not reach.
//! It answers each JSON [`ProbeRequest`] on a line of stdin with a `Result<_, String>` on a line of stdout.

pub mod canary;
pub mod cgroup;
pub mod dns;
pub mod gvisor;
pub mod inside;
pub mod knock;
pub mod mounts;
pub mod network;
pub mod reach;
pub mod tunnel;

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeRequest {
    /// Answered by an [`inside::Inside`], which also says where these paths lead.
    Inspect { paths: Vec<String> },
    /// Asks this container's own resolver. Answered by a [`dns::Lookup`].
    Resolve { name: String },
    /// Asks the proxy for each `host:port`. Answered by as many [`tunnel::Outcome`]s.
    Tunnel { targets: Vec<String>, handshake: bool },
    /// Opens TLS at this port of the proxy, without CONNECT. Answered by a [`tunnel::Outcome`].
    Bypass { name: String, port: u16 },
    /// Sends one request through each tunnel. Answered by as many [`tunnel::Outcome`]s.
    Rehearse(Vec<tunnel::Rehearsal>),
    /// Answered by the [`reach::Way`]s in which a connection was made.
    // A running instance keeps its probe, which may know only this name.
    #[serde(rename = "fire")]
    Reach(reach::ReachTest),
    /// Answered by a [`knock::Landmarks`].
    Landmarks,
    /// Answered by as many [`knock::Echo`]es.
    Knock(Vec<knock::Knock>),
    /// Answered by whether a pod's seal is in force.
    IsSealed,
    /// Becomes a canary, on any free port if this is 0. Answered by a [`canary::Location`].
    Listen { port: u16, nonce: String },
    /// Waits for these to arrive, but not for long. Answered by every [`reach::Arrival`] so far.
    Collect { expected: Vec<reach::Arrival> },
}

/// Reads a file of the kernel's, and names it in the error.
fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let path = path.as_ref();
    match fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}

fn unreadable(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("cannot make sense of {what}"))
}
