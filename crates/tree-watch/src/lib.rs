//! Tells whether a folder needs to be scanned again. Whatever is copied, replaced or refused is
//! still decided by a scan. Any doubt counts as a change.
//!
//! | For | Look in |
//! |---|---|
//! | The answer; begin here | `watch` |
//! | What the kernel reports | `events`, and `mounts` |
//! | What it does not: writes to a mapping, and files outside the folder | `open_files`, `stamps` |
//! | A sandbox's listing, and what is new in it | `listing` |

mod events;
mod listing;
mod mounts;
mod open_files;
mod stamps;
#[cfg(test)]
mod tests;
mod watch;

pub use self::listing::{Lister, children, walk};
pub use self::watch::Watch;
