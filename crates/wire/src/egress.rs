//! The control channel of `egress`: one JSON [`ControlRequest`] a line, each answered by one [`Reply`].
//!
//! `manage` reaches it by running `egress-proxy control` in the container, or over a one-off's
//! stdin and stderr. So access to the engine is the only credential, and the app has no way to it.
//! An `egress` can outlast an upgrade of `manage`, so it refuses a field that it does not know,
//! which might be a restriction.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::audit::Subject;

/// The allowlist as apps may read it, one name a line.
pub const HOSTS_FILE: &str = "/.paddock/control/hosts";
/// Holds a refusal's [`Reason`](crate::audit::Reason).
pub const REASON_HEADER: &str = "Paddock-Reason";
/// The server name in the DNS sink's SOA, less its last label, which a resolver may compress.
pub const SINK_MARK: &[u8] = b"\x04sink\x07paddock";

/// How a [`Reply`] begins that refuses a field which this `egress` does not know. Running ones of
/// every release send it, so it is a code and cannot be reworded.
pub const UNREADABLE: &str = "egress cannot read the request";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ControlRequest {
    /// Until the first of these, `egress` listens nowhere. A later one replaces the record, the
    /// hosts, the keys, the tokens and the upstream proxy's credentials, and keeps the rest and
    /// the deadline.
    Provision(Box<Provision>),
    Describe,
    /// The reply has the next [`AuditPart`] that this control connection has not been given.
    Audit,
    Allow {
        hosts: Vec<String>,
    },
    /// Also closes the open tunnels to these hosts.
    Revoke {
        hosts: Vec<String>,
    },
    /// Refused once the deadline is so near that a container might already have read it.
    Extend {
        seconds: u64,
        /// As in [`Provision::tokens`]. Each must last until the new deadline.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        tokens: BTreeMap<String, Secret>,
    },
    /// Each is kept out of the audit once, if it comes while this control connection is open.
    Expect {
        probes: Vec<Probe>,
    },
}

/// Something that `verify` is about to try from inside.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Probe {
    /// A denial, which is exactly one of these.
    Denial(Vec<Subject>),
    /// A CONNECT to `name`, which no resolver knows. Its one request is judged as if it were for
    /// `host`, and is sent nowhere.
    Rehearsal { name: String, host: String },
}

/// Every request is answered with the state after it, or with why it changed nothing.
pub type Reply = Result<Description, String>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// False until this very process has been provisioned.
    pub provisioned: bool,
    /// Unix seconds.
    pub deadline: u64,
    pub hosts: Vec<String>,
    /// The text of the [stored changes](crate::layout::HOST_CHANGES_FILE) to the hosts, if any.
    #[serde(default)]
    pub host_changes: Option<String>,
    /// The stored instance record.
    pub record: Option<String>,
    /// The names most lately refused or looked up directly: at most 32, the newest last.
    pub denied: Vec<String>,
    /// The hosts and forwards that this process has opened a tunnel to.
    pub reached: Vec<String>,
    /// The TCP ports on which it serves the apps.
    pub served_ports: BTreeSet<u16>,
    /// As in [`Interception::rules`]: those in force.
    #[serde(default)]
    pub rules: BTreeMap<String, Vec<String>>,
    /// As in [`Provision::ask`].
    #[serde(default)]
    pub asks: bool,
    /// The longest waiting first.
    #[serde(default)]
    pub waiting: Vec<Waiting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditPart>,
}

/// Whole lines of the stored audit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditPart {
    /// They begin the file, which takes the place of all earlier parts.
    pub is_first: bool,
    pub lines: String,
    pub has_more: bool,
}

/// An unlisted host to which connections wait for `allow` or `revoke`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub host: String,
    /// Unix milliseconds.
    pub since: u64,
    pub connections: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provision {
    pub record: String,
    pub hosts: Vec<String>,
    /// This container's address on each internal network. Apps are served on these alone.
    pub internal: Vec<Ipv4Addr>,
    /// The addresses of the services that get neither a tunnel nor a forward.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offline: Vec<Ipv4Addr>,
    /// This container's address on the uplink, where published ports arrive.
    pub uplink: Ipv4Addr,
    /// The uplink's gateway: the only peer that may use a published port.
    pub gateway: Ipv4Addr,
    pub ingress: Vec<Ingress>,
    pub forwards: Vec<ForwardRule>,
    /// By forward, the token that it sends in place of the earlier one that an app holds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tokens: BTreeMap<String, Secret>,
    pub transparent: bool,
    /// A connection to an unlisted host waits for `allow` or `revoke`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ask: bool,
    /// Resolvers to ask in place of the container's own.
    pub dns: Vec<Ipv4Addr>,
    pub upstream_proxy: Option<UpstreamWithLogin>,
    pub interception: Option<Interception>,
    /// Files for apps to read, by name, to be written into the control volume.
    pub published_files: BTreeMap<String, String>,
    /// For a one-off, which may have waited in a pool: its deadline, in Unix seconds. No app has
    /// read the one that it replaces, so only the first provision may have it. A one-off's state
    /// need not outlast a power cut, so it is not synced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub one_off_until: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ingress {
    /// The port on the uplink address. If `to` refuses, the same port of its address is tried,
    /// where the supervisor relays to the app's loopback.
    pub relay_port: u16,
    pub to: SocketAddrV4,
    /// The `Host` names that are served, beside loopback's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForwardRule {
    pub name: String,
    /// The port on the internal addresses, which is also the port at the far end.
    pub port: u16,
    /// A name or address on the LAN. `None` is the engine's host, reached through the sidecar.
    pub host: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamWithLogin {
    pub host: String,
    pub port: u16,
    /// `user:password`.
    pub credentials: Option<Secret>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interception {
    pub keys: Vec<Key>,
    /// By host, the only requests that it is sent, as `egress_policy::Rule` writes them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, Vec<String>>,
    /// PEM roots that origins may chain to, beside the public ones.
    pub extra_ca: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub placeholder: String,
    pub value: Secret,
    pub hosts: Vec<String>,
    /// The headers that it is filled into, beside those that carry credentials.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
}

/// Why `egress` last ended by itself or by a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub expired: bool,
    /// Unix seconds.
    pub at: u64,
}
