//! The pure decisions of the egress proxy. Nothing here opens a socket or reads a clock.
//!
//! Permission is a value, and each step needs the one before it:
//! [`Target`] → [`Allowlist::check`] → [`Listed`] → [`Listed::permit`] → [`Permit`].

mod address;
mod allowlist;
mod build;
mod changes;
mod client_hello;
mod filter;
mod hostname;
mod port_gate;
mod rules;
mod verdict;

pub use address::{PublicAddress, Reserved};
pub use allowlist::{Allowlist, ListItem};
pub use build::{BuildPolicy, HTTP_PORT};
pub use changes::{ChangesError, HostChanges};
pub use client_hello::{HelloError, HelloReader, MAX_HELLO_BYTES};
pub use filter::{Filter, Unfiltered};
pub use hostname::{Hostname, HostnameError};
pub use port_gate::{Gate, GateRefusal};
pub use rules::{Ambiguity, Rule, RuleDenial, RuleError, RuledRequest, Rules, is_override};
pub use verdict::{Denial, HTTPS_PORT, Listed, Permit, Target};
