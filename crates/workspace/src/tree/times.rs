//! The times that arriving files get.
//!
//! Each keeps its own time, unless the receiving side has a newer file. That may have been built
//! from the old version, and `make` would take it for up to date.

use std::fs::Metadata;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use walkdir::WalkDir;

use super::listing::{MAX_IGNORED_ENTRIES, NodeKind, Stamp, TreeListing, is_in_git};

pub(crate) struct ArrivingFile<'a> {
    /// In Unix nanoseconds, as all times here are.
    pub(crate) modified: &'a mut i64,
    /// Whether it takes the place of other content.
    pub(crate) replaces: bool,
}

/// `built` gives the newest time on the receiving side, and may stop searching once it reaches its
/// argument. Times that are not later than that are raised to about now, and keep their order.
pub(crate) fn arrange(mut arrivals: Vec<ArrivingFile>, built: impl FnOnce(i64) -> i64) {
    let replacing = || arrivals.iter().filter(|it| it.replaces).map(|it| *it.modified);
    let (Some(first), Some(last)) = (replacing().min(), replacing().max()) else { return };
    let built = built(last);
    if first > built {
        return;
    }
    arrivals.retain(|it| *it.modified >= first);
    let mut times: Vec<i64> = arrivals.iter().map(|it| *it.modified).collect();
    times.sort_unstable();
    times.dedup();
    let moving = times.partition_point(|time| *time <= built);
    let ceiling = times.get(moving).map_or(now(), |next| now().min(*next));
    let mut floor = built.max(ceiling - moving as i64 - 1);
    let moved = times.iter().map(|time| {
        floor = floor.saturating_add(1).max(*time);
        floor
    });
    let moved: Vec<_> = moved.collect();
    for arrival in arrivals {
        *arrival.modified = moved[times.partition_point(|time| time < arrival.modified)];
    }
}

/// Looks at ignored files too, as that is where builds go.
pub(crate) fn built_on_host(root: &Path, enough: i64) -> i64 {
    let entries = WalkDir::new(root).into_iter().filter_entry(|entry| entry.file_name() != ".git");
    let mut built = 0;
    for (seen, entry) in entries.flatten().enumerate() {
        let file = entry.metadata().ok().filter(Metadata::is_file);
        built = built.max(file.map_or(0, |file| written(Stamp::of(&file))));
        if built >= enough || seen >= MAX_IGNORED_ENTRIES {
            return built.max(now());
        }
    }
    built
}

pub(crate) fn built_in(listing: &TreeListing) -> i64 {
    let files =
        listing.iter().filter(|(path, node)| node.kind == NodeKind::File && !is_in_git(path));
    files.map(|(_, node)| written(node.stamp)).max().unwrap_or(0)
}

pub(crate) fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |span| span.as_nanos() as i64)
}

pub(crate) fn at(time: i64) -> SystemTime {
    UNIX_EPOCH + std::time::Duration::from_nanos(time.max(0).unsigned_abs())
}

/// The change time caps it, so that one file dated in the future does not move the arriving ones
/// there.
fn written(Stamp(_, modified, changed): Stamp) -> i64 {
    modified.min(changed)
}
