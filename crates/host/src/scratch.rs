//! Where temporary files go.

use std::path::Path;

use report::events;
use rustix::fs::{Access, access};

const USUAL: &str = "/tmp";

/// A `TMPDIR` that is gone would otherwise fail some step far from here, with no path in its error.
pub fn choose_folder() {
    let named = std::env::temp_dir();
    if named != Path::new(USUAL)
        && let Err(error) = access(named.join("."), Access::WRITE_OK)
        && tempfile::env::override_temp_dir(USUAL.as_ref()).is_ok()
    {
        events::warn(format!("TMPDIR is {}: {error}; using {USUAL}", named.display()));
    }
}
