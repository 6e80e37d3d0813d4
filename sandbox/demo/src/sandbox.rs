//! What any app can learn about its sandbox from the control volume.

use std::fs::{self, File};
use std::time::{SystemTime, UNIX_EPOCH};

use wire::egress::HOSTS_FILE;
use wire::layout::DEADLINE_FILE;

pub fn seconds_left() -> Option<u64> {
    let deadline = wire::deadline::read(&File::open(DEADLINE_FILE).ok()?)?;
    Some(deadline.saturating_sub(SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs()))
}

pub fn hosts() -> Vec<String> {
    let list = fs::read_to_string(HOSTS_FILE).unwrap_or_default();
    list.lines().map(Into::into).collect()
}
