//! What any app can learn about its sandbox from the control volume.

use std::fs::{self, File};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use wire::layout::{CONTROL_DIR, DEADLINE_FILE};

pub fn seconds_left() -> Option<u64> {
    let deadline = wire::deadline::read(&File::open(DEADLINE_FILE).ok()?)?;
    Some(deadline.saturating_sub(SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs()))
}

pub fn hosts() -> Vec<String> {
    let list = fs::read_to_string(Path::new(CONTROL_DIR).join("hosts")).unwrap_or_default();
    list.lines().map(Into::into).collect()
}
