//! What goes into a sandbox: [`outgoing`] picks the host's changes, and [`packer`] archives them.

pub(crate) mod outgoing;
pub(crate) mod packer;
