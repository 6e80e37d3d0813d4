//! What `verify` needs of a back end. It judges the kernel's side itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::net::Ipv4Addr;

use anyhow::Result;
use async_trait::async_trait;
use model::plan::{Launch, Subnet};
use report::text;
use serde_json::Value;

use crate::{Duplex, Lent};

#[async_trait]
pub trait Inspector: Send + Sync {
    /// Holds what the platform says of an instance against what the launch should have made.
    async fn inspect(&self, launch: &Launch) -> Result<Inspection>;

    /// Starts the probe in a container that ends when its stdin does.
    async fn start_canary(&self, launch: &Launch, site: CanarySite) -> Result<Lent<Duplex>>;
}

/// Places that no app may reach.
#[derive(Debug, Clone, Copy)]
pub enum CanarySite {
    /// The network of the machine that runs the containers.
    Host,
    /// Beside `egress`, where it may listen on any port. For a pod, that is in another pod.
    Uplink,
    /// In the instance's own pod, as the one user whom its seal lets out. It serves as a control.
    Door,
}

pub struct Inspection {
    /// One for each of the plan's services, in its order.
    pub apps: Vec<InspectedApp>,
    /// `egress` and its sidecar, by service name, as far as the plan has them.
    pub ours: BTreeMap<&'static str, InspectedPart>,
    pub networks: Vec<InspectedNetwork>,
    /// In place of the networks, if that is its [wiring](model::plan::Wiring).
    pub pod: Option<InspectedPod>,
    pub published_ports: Faults,
}

pub struct InspectedPod {
    /// The address of its node.
    pub node: Ipv4Addr,
    /// How it differs from the one that was asked for.
    pub faults: Faults,
}

/// What the platform says of an app, and how that falls short of each protection. It has no default, so
/// a back end must answer for them all.
pub struct InspectedApp {
    pub is_running: bool,
    /// It ended with success.
    pub has_finished: bool,
    /// The variables that the platform sets.
    pub env: Vec<(String, String)>,
    /// All that the platform shows of it, in which no secret may occur.
    pub shown: Value,
    pub planned_mounts: BTreeSet<PlannedMount>,
    pub user: Faults,
    pub capabilities: Faults,
    pub no_new_privileges: Faults,
    pub seccomp: Faults,
    pub namespaces: Faults,
    pub limits: Faults,
    pub restart: Faults,
    pub read_only_root: Faults,
    pub mounts: Faults,
    pub networks: Faults,
    pub runtime: InspectedRuntime,
}

/// What the platform says runs a container.
pub struct InspectedRuntime {
    pub name: String,
    /// Whether the container was made for gVisor.
    pub is_gvisor: bool,
    pub faults: Faults,
}

/// A container of our own. Its image holds no probe, so the platform is the only witness.
pub struct InspectedPart {
    pub shown: Value,
    pub hardening: Faults,
}

/// An internal network. `verify` requires that the host has no address or route on its interface, and
/// filters what comes from there. A back end that seals in another way needs another check.
pub struct InspectedNetwork {
    pub subnet: Subnet,
    /// The interface by which the host touches it.
    pub host_interface: String,
    pub faults: Faults,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlannedMount {
    pub path: String,
    /// A volume's name, or what stands for it if it has none, or a path of the host.
    pub source: String,
    pub writable: bool,
}

/// The ways in which one protection is not as it should be.
#[derive(Debug, Default)]
pub struct Faults(pub Vec<String>);

impl Faults {
    pub fn require(mut self, holds: bool, otherwise: impl Display) -> Self {
        self.0.extend((!holds).then(|| otherwise.to_string()));
        self
    }

    /// A fault if there are any `items`, which it names after `label`.
    pub fn forbid(self, label: &str, items: impl IntoIterator<Item = impl Display>) -> Self {
        let items = Vec::from_iter(items);
        self.require(items.is_empty(), format!("{label}: {}", text::listed(&items)))
    }

    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

impl PlannedMount {
    pub fn new(source: impl Display, path: impl Display, writable: bool) -> Self {
        Self { path: path.to_string(), source: source.to_string(), writable }
    }
}

impl Display for PlannedMount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = if self.writable { "writable" } else { "read-only" };
        write!(formatter, "{} at {} ({mode})", self.source, self.path)
    }
}
