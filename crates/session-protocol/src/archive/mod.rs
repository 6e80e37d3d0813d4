//! Folders as tar archives. Both ends use this code, and it trusts no archive.

mod folders;
mod pack;
mod unpack;

use std::path::Path;

pub use pack::{Treatment, append_symlink, append_time, pack, pack_with};
pub use unpack::{stays_inside, unpack};

use crate::Skipped;

/// No setuid, setgid or sticky bit crosses, in either direction.
const PERMISSIONS: u32 = 0o777;

impl Skipped {
    /// Counts a path, and names it if it is among the first.
    pub fn add(&mut self, path: &Path, reason: &str) {
        self.count += 1;
        if self.first.len() < 20 {
            self.first.push(format!("{:.256} ({reason})", path.to_string_lossy()));
        }
    }
}
