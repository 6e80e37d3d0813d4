//! The one way out of a sandbox: a CONNECT proxy to port 443 of exact, listed hosts.
//!
//! `egress-policy` decides; this crate does the input and output, on one thread. No check can be
//! turned off. Tests choose the DNS server and the [`Dial`] that comes after the checks.

pub mod audit;
pub mod build;
mod deadline;
mod dial;
mod dns_query;
mod dns_sink;
mod forward;
mod hosts;
mod ingress;
pub mod instance;
mod lease;
mod limits;
mod metered;
mod program;
mod proxy;
mod questions;
mod refusal;
mod relay;
mod request;
mod resolve;
mod server;
pub mod sidecar;
mod socket;
mod stop;
mod tunnel;
mod upstream;

pub use dial::{Dial, Dialling, Direct};
pub use hosts::Hosts;
pub use limits::ProxyLimits;
pub use program::main;
pub use proxy::Proxy;
pub use questions::Questions;
pub use resolve::Resolver;
pub use server::{Server, listen};
pub use socket::Socket;
pub use stop::{Ended, stop_requested};

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// No lock here guards a value that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Where a path of [`wire::layout`] lies.
pub fn under(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}
