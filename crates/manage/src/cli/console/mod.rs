//! The user's terminal, while a sandbox's output goes to it.

pub(super) mod attached;
mod colours;
pub(super) mod foreground;
mod lent;
pub(super) mod screen;
mod terminal;
