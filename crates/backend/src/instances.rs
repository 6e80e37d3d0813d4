//! Making, finding and ending an instance's parts.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use async_trait::async_trait;
use model::plan::{Launch, Placement, Plan, PlannedService};
use model::spec::{InstanceName, ServiceName};
use session::Session;

use crate::{ControlChannel, Duplex, Lock, Snapshot};

#[async_trait]
pub trait Instances: Send + Sync {
    /// Everything that carries a name, in order of names: one-offs and leftovers too.
    async fn list(&self) -> Result<Vec<Snapshot>>;

    /// Whatever carries the name, which may be nothing. It fails for what a newer `manage` made.
    async fn observe(&self, name: &InstanceName, parts: Parts) -> Result<Snapshot>;

    /// The networks of all instances, each with its owner. One may be all that a crash has left.
    async fn networks(&self) -> Result<BTreeSet<(InstanceName, String)>>;

    /// Sets aside host ports, addresses and volumes. Volumes that exist stay as they are.
    async fn place(&self, plan: &Plan, request: PlacementRequest<'_>) -> Result<Reservation>;

    /// Starts each container that is missing or down, unless it is an app that has completed. In a
    /// [pod](model::plan::Wiring::Pod), it ends all the others to do so, and starts them again too.
    ///
    /// When this returns, the apps have no way out but `egress`. None that it started runs
    /// anything until it is released, and `egress` serves nobody until it is provisioned.
    /// A host port that turns out to be taken gives [`PortRefused`].
    async fn ensure(
        &self,
        launch: &Launch,
        head_start: HeadStart,
        may_start: StartCheck<'_>,
    ) -> Result<Unreleased>;

    /// Ends the apps and `egress`, all at once, so the way out closes however long an app takes.
    /// It needs neither the lock nor the volumes of the snapshot. A pod ends as a whole.
    async fn halt(&self, instance: &Snapshot) -> Result<()>;

    /// Removes all of a halted instance but its data and its state volume.
    async fn tidy(&self, instance: &Snapshot) -> Result<()>;

    /// Deletes everything. The state volume goes after the data and an import's marker last of all,
    /// so what is left of a removal that is cut short still says what it is.
    async fn remove(&self, instance: &Snapshot) -> Result<()>;

    /// Removes the helpers that killed commands left.
    async fn remove_idle_helpers(&self, instance: &Snapshot) -> Result<()>;

    /// The launch as the platform is told of it, for `manage config`.
    fn render(&self, launch: &Launch) -> Result<String>;
}

/// It must pass for each app that is about to be started, before any is. Only the back end knows which
/// those are, since one may end at any moment.
pub type StartCheck<'a> = &'a (dyn Fn(&PlannedService) -> Result<()> + Sync);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parts {
    All,
    /// Docker lists no volume while it deletes any, which can take minutes.
    Containers,
}

#[derive(Clone, Copy)]
pub struct PlacementRequest<'a> {
    /// Unix seconds.
    pub deadline: u64,
    /// The user's own choice for the first published port.
    pub host_port: Option<u16>,
    pub refused_ports: &'a [u16],
    /// The settings name a port that an app serves, so even as a one-off it has more than loopback.
    pub is_server: bool,
    /// `egress` talks to an upstream proxy in the clear, which no other container may overhear.
    pub has_upstream_proxy: bool,
    pub predecessor: Predecessor<'a>,
}

/// The instance's last launch.
#[derive(Clone, Copy)]
pub enum Predecessor<'a> {
    None,
    /// Its host ports are tried first.
    Ended(&'a Launch),
    /// The placement stays, but for host ports that were lost while `egress` was down.
    Running(&'a Launch),
}

pub struct Reservation {
    pub placement: Placement,
    /// They keep other starts off the host ports until those are bound.
    pub locks: Vec<Box<dyn Lock>>,
    pub head_start: HeadStart,
}

/// What a back end has begun for [`Instances::ensure`], in its own terms. Dropping it ends that.
pub type HeadStart = Option<Box<dyn Any + Send>>;

/// A way into each container that runs.
#[derive(Default)]
pub struct Unreleased {
    /// `None` if the plan has no `egress`. A one-off's may end with it, and log its replies.
    pub control: Option<ControlChannel>,
    /// A one-off's container ends with its session.
    pub sessions: BTreeMap<ServiceName, Session>,
    /// A one-off's other containers end when these close.
    pub attached: Vec<Duplex>,
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("port {0} on 127.0.0.1 is taken")]
pub struct PortRefused(pub u16);
