//! The back end for one namespace of a Kubernetes cluster. Only this crate knows its API.
//!
//! An instance is one pod and one claim. [`Cluster`] implements each part of [`backend::Backend`] in
//! the module of that name, and every pod that it makes is described in `pod`.

mod access;
mod api;
mod channels;
mod claim;
mod cluster;
mod disposable;
mod helpers;
mod images;
mod inspect;
mod instances;
mod launch;
mod lease;
mod limits;
mod listing;
mod locks;
mod marks;
mod platform;
mod pod;
mod registry;
mod rights;
mod volumes;

pub use self::cluster::{Cluster, Target};
pub use self::rights::manifest;
