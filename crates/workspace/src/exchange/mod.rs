//! An instance's `pull` and `push`, in which commits travel as commits and only the rest as files.
//!
//! Both begin with a [`survey`] of each repository that the two sides have. Where their `HEAD`s
//! differ in a path, the committed version is git's to bring, and the files leave it alone.
//!
//! | For | Look in |
//! |---|---|
//! | `pull`; begin here | `pull`, then `landing` for the refs, `flags` and `commit_review` for what they bring, and `uncommitted` for the files |
//! | `push`, and a later `start` | `push`, then `following` for the branch, and `unsent`, `settle` and `masked` for the files |
//! | The repositories, and what lasts between two commands | `places`, `memory` |
//! | git in the sandbox, and its connection to the host's | `inside`, `transport` |

mod commit_review;
mod flags;
mod following;
mod inside;
mod landing;
mod masked;
mod memory;
mod places;
mod pull;
mod push;
mod settle;
mod survey;
mod touch;
mod transport;
mod uncommitted;
mod unsent;

pub use self::inside::LazySession;
pub(crate) use self::memory::ExchangeMemory;
use crate::mirror::Mirror;

/// One service's workspace, for the length of one transfer.
pub(crate) struct Exchange<'a> {
    pub(crate) mirror: &'a mut Mirror,
    pub(crate) memory: &'a mut ExchangeMemory,
    /// For the service's files.
    pub(crate) session: &'a session::Session,
    /// One in which its git can run, which is only opened if that is needed.
    pub(crate) git: &'a mut LazySession,
    pub(crate) sandbox: &'a SandboxFacts,
}

#[derive(Default)]
pub(crate) struct SandboxFacts {
    /// What follows `paddock/` in the names of its refs on the host.
    pub(crate) name: String,
    pub(crate) placeholders: Vec<String>,
    /// The paths in the workspace at which a mount may hide files, which are then not deleted.
    pub(crate) mounts: Vec<String>,
}
