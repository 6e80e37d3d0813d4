//! Runs unreviewed apps in hardened, time-limited Docker Compose projects.

pub mod session;
