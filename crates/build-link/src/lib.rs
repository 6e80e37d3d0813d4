//! How the steps of a build, which have no network, reach the build's proxy.
//!
//! A *door* listens on the steps' loopback and turns each connection into [`Call`]s, which `manage`
//! passes to the proxy's stdin. They are calls and not a stream because all that BuildKit lets
//! through to a step is an SSH [`agent`]. A line has one call open at a time, so a stalled
//! connection holds up no other.

pub mod agent;
mod call;
mod caller;
pub mod frame;

use std::net::{Ipv4Addr, SocketAddrV4};

use egress_policy::BuildPolicy;
use serde::{Deserialize, Serialize};
use wire::egress::UpstreamWithLogin;

pub use self::call::{Answer, Call, MAX_CHUNK};
pub use self::caller::{Caller, Line};

/// Where a step finds the proxy. It is the same for every build, so that no cache key changes.
pub const DOOR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61_099);
/// Where BuildKit mounts the door's program and the agent's socket. No layer holds `/dev`.
pub const DOOR_PROGRAM: &str = "/dev/.paddock-door";
pub const AGENT_SOCKET: &str = "/dev/.paddock-agent";

/// The first line of the proxy's stdin, as JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub policy: BuildPolicy,
    pub dns: Vec<Ipv4Addr>,
    pub upstream_proxy: Option<UpstreamWithLogin>,
}
