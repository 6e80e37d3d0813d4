//! `--workspace`: a folder of the host is copied into a sandbox, and its changes are applied back.
//!
//! The folder is never mounted. A [`baseline`] remembers what both sides last agreed on, so each
//! path has three versions, and a side is overwritten only while it still has the baseline's.
//! What is overwritten on the host, and what cannot be, goes into the [`store`].

mod apply;
mod baseline;
mod changes;
mod check;
mod choice;
mod commits;
pub mod copy;
mod diff;
mod download;
mod draft;
mod fetch;
mod folder;
mod git;
mod ground;
mod guard;
mod held;
mod host_side;
mod incoming;
mod inspect;
mod listing;
mod losses;
mod masked;
mod mirror;
pub mod mounts;
mod outgoing;
pub mod pack;
mod plan;
mod restore;
mod saving;
mod scope;
mod sending;
mod spelling;
mod spool;
mod step;
mod store;
mod stored;
mod survey;
#[cfg(test)]
mod tests;
mod times;
mod upload;
pub mod withheld;

pub use self::changes::Changes;
pub use self::check::check;
pub use self::diff::Detail;
pub use self::inspect::{Exposure, inspect};
pub use self::mirror::Mirror;
pub use self::restore::{History, Restoration};
pub use self::stored::{InstanceWorkspace, Pull, SavedWorkspace};
