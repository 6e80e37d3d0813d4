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
mod diff;
mod download;
mod draft;
mod fetch;
mod folder;
mod git;
mod ground;
mod guard;
mod held;
mod host;
mod incoming;
mod inspect;
mod listing;
mod losses;
mod masked;
mod mirror;
mod outgoing;
mod plan;
mod restore;
mod saving;
mod scope;
mod sending;
mod spelling;
mod spool;
mod store;
mod stored;
mod survey;
#[cfg(test)]
mod tests;
mod times;
mod upload;

pub(crate) use self::changes::Changes;
pub(crate) use self::check::check;
pub(crate) use self::diff::Detail;
pub(crate) use self::download::{file_out, folder_out};
pub(crate) use self::inspect::{Exposure, inspect};
pub(crate) use self::mirror::Mirror;
pub(crate) use self::restore::{History, Restoration};
pub(crate) use self::stored::{Pull, fill};
pub(crate) use self::upload::folder_in;
