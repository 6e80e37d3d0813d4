//! The user's terminal, while a sandbox's output goes to it.

mod colours;
pub(super) mod foreground;
pub(super) mod screen;
mod terminal;
