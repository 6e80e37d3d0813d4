//! What comes back, in order: [`incoming`] admits the sandbox's changes, [`fetch`] gets their
//! contents, [`plan`] compares them with the host's, and [`apply`] writes after a [`backup`].

pub(crate) mod apply;
pub(crate) mod backup;
pub(crate) mod diff;
pub(crate) mod fetch;
pub(crate) mod incoming;
pub(crate) mod left_behind;
pub(crate) mod plan;
pub(crate) mod step;
