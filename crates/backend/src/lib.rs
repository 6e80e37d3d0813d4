//! What `manage` asks of whatever runs its containers.
//!
//! The seam lies at the instance, not at the container. A back end knows how to make, find and
//! remove an instance's parts. When to do so, and what to hand to the running parts, is decided
//! above it, once for all back ends. `backend-testing` has the suite that each must pass.
//!
//! # What the platform must provide
//!
//! The programs in containers are the same on every back end, and expect this:
//!
//! - An app's PID 1 is `supervisor init --until DEADLINE`, under the plan's user, on a read-only root, with
//!   no capability. Its disk limit comes in [`wire::disk::VARIABLE`]. [`wire::layout`] has every path.
//! - `egress` is `egress-proxy instance --until DEADLINE`, as [`PADDOCK_UID`](wire::layout::PADDOCK_UID). It
//!   alone mounts the state volume, and it writes the control volume, which apps mount read-only.
//! - Each container has the address that its [`Subnet`](model::plan::Subnet) gives it. With
//!   [bridges](model::plan::Wiring), a published port arrives at `egress` from the uplink's gateway, and
//!   users reach it at 127.0.0.1. In a pod, each container has the orders of [`wire::pod`].
//! - A session is the stdin and stdout of `supervisor relay`, and the control channel those of
//!   `egress-proxy control`. Both must run as `PADDOCK_UID`, which is their only credential.
//! - A new volume begins with what the prepared image has at its path, owners included. Some volumes are
//!   only markers, and never hold a file.
//! - Nothing starts a container again but [`Instances::ensure`].
//!
//! Names of volumes, such as `paddock-NAME_state`, are stored in records and exports. A platform that
//! cannot use them as they are must map them.

mod channels;
mod control;
mod images;
mod inspection;
mod instances;
mod locks;
mod platform;
mod snapshot;
mod streams;
mod volumes;

use std::sync::Arc;

pub use self::channels::{Channels, LogQuery, Termination};
pub use self::control::ControlChannel;
pub use self::images::{BuildAudit, Builder, ImageOptions, Images, Programs, add_to_listing};
pub use self::inspection::{
    CanarySite, Faults, InspectedApp, InspectedNetwork, InspectedPart, InspectedPod,
    InspectedRuntime, Inspection, Inspector, PlannedMount,
};
pub use self::instances::{
    HeadStart, Instances, Parts, PlacementRequest, PortRefused, Predecessor, Reservation,
    StartCheck, Unreleased,
};
pub use self::locks::{Lock, Locks};
pub use self::platform::{DiskFull, Platform, shortage};
pub use self::snapshot::{Container, Role, Snapshot, State, VolumeInfo};
pub use self::streams::{ByteStream, Duplex, Lent};
pub use self::volumes::{
    MERGE_DIR, MergeRequest, NewFiles, ToolsRequest, VOLUMES_DIR, Volumes, volume_path,
};

/// A back end is whatever has all of these parts.
pub trait Backend: Platform + Locks + Images + Instances + Channels + Volumes + Inspector {}

impl<T: Platform + Locks + Images + Instances + Channels + Volumes + Inspector> Backend for T {}

pub type SharedBackend = Arc<dyn Backend>;
