//! What `manage` asks of whatever runs its containers.
//!
//! The seam lies at the instance, not at the container. A back end knows how to make, find and
//! remove an instance's parts. When to do so, and what to hand to the running parts, is decided
//! above it, once for all back ends. `backend-testing` has the suite that each must pass.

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
pub use self::images::{BuildAudit, ImageOptions, Images, Programs, add_to_listing};
pub use self::inspection::{
    CanarySite, Faults, InspectedApp, InspectedNetwork, InspectedPart, Inspection, Inspector,
    PlannedMount,
};
pub use self::instances::{
    Instances, Parts, PlacementRequest, PortRefused, Predecessor, Reservation, Unreleased,
};
pub use self::locks::{Lock, Locks};
pub use self::platform::{DiskFull, Platform, shortage};
pub use self::snapshot::{Container, Role, Snapshot, State, VolumeInfo};
pub use self::streams::{ByteStream, Duplex, Lent};
pub use self::volumes::{MERGE_DIR, MergeRequest, NewFiles, VOLUMES_DIR, Volumes, volume_path};

/// A back end is whatever has all of these parts.
pub trait Backend: Platform + Locks + Images + Instances + Channels + Volumes + Inspector {}

impl<T: Platform + Locks + Images + Instances + Channels + Volumes + Inspector> Backend for T {}

pub type SharedBackend = Arc<dyn Backend>;
