//! `--workspace`: a folder of the host is copied into a sandbox, and its changes are applied back.
//!
//! The folder is never mounted. A [`baseline`] remembers what both sides last agreed on, so each
//! path has three versions, and a side is overwritten only while it still has the baseline's.

mod apply;
mod baseline;
mod changes;
mod check;
mod diff;
mod folder;
mod ground;
mod guard;
mod incoming;
mod listing;
mod losses;
mod mirror;
mod outgoing;
mod spool;
mod stored;
#[cfg(test)]
mod tests;

pub(crate) use self::changes::Changes;
pub(crate) use self::check::check;
pub(crate) use self::mirror::Mirror;
pub(crate) use self::stored::{Pull, fill};
