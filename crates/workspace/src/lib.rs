//! `--workspace`: a folder of the host is copied into a sandbox, and its changes are applied back.
//!
//! The folder is never mounted. A baseline remembers what both sides last agreed on, so each path
//! has three versions, and a side is overwritten only while it still has the baseline's.
//!
//! | For | Look in |
//! |---|---|
//! | One whole transfer; begin here | `mirror`, and `host_side` for its work on the host's disk |
//! | An instance's `start`, `pull` and `push` | `instance`, and `exchange` for its commits |
//! | What goes in | `scan` and `git` find it, `send` sends it; [`pack`] serves builds |
//! | What comes back | `receive` applies it, `changes` reports it; `commits` saves git's work |
//! | What a page shows before a pull | `review` |
//! | When a transfer can be spared | `mirror`, and the crate `tree-watch` |
//! | What may not travel | `guard`; `inspect` checks a sandbox for leaks |
//! | Undo | `store` keeps the versions, `undo` puts them back |
//! | `manage cp` | [`copy`] |
//! | Listings, the baseline, file access | `tree` |

mod branches;
mod changes;
mod commits;
pub mod copy;
mod exchange;
mod git;
mod guard;
mod host_side;
mod inspect;
mod instance;
mod mirror;
pub mod pack;
mod pushed;
mod receive;
mod review;
mod scan;
mod send;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod undo;

pub use self::changes::Changes;
pub use self::exchange::LazySession;
pub use self::git::identity::{GitIdentity, git_identity};
pub use self::guard::root::check;
pub use self::guard::{mounts, withheld};
pub use self::inspect::{Exposure, inspect};
pub use self::instance::{InstanceWorkspace, Pull, SavedWorkspace};
pub use self::mirror::Mirror;
pub use self::pushed::Pushed;
pub use self::receive::diff::Detail;
pub use self::review::{Outdated, Review};
pub use self::undo::{History, Restoration};
