//! Folders as tar archives. Both ends use this code, and it trusts no archive.

mod folders;
mod pack;
mod unpack;

use std::path::Path;

pub use pack::{append_symlink, pack, pack_unless};
pub use unpack::{Destination, stays_inside, unpack};

use crate::Skipped;

/// No setuid, setgid or sticky bit crosses, in either direction.
const PERMISSIONS: u32 = 0o777;

impl Skipped {
    fn add(&mut self, path: &Path, reason: &str) {
        self.count += 1;
        if self.first.len() < 20 {
            self.first.push(format!("{:.256} ({reason})", path.to_string_lossy()));
        }
    }
}
