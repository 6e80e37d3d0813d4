//! Describing files and folders.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use session_protocol::{At, Entry, EntryKind, Failure, TreeQuery, describe};
use tree_watch::{Lister, Watch};

use super::FileJob;

/// One for all sessions, which bounds the watches and the memory. Made at its first use.
static LISTER: Mutex<Option<Lister>> = Mutex::new(None);

pub fn stat(path: &Path) -> Result<Entry, Failure> {
    let name = path.file_name().map_or(path, Path::new);
    Ok(describe(path, name, &fs::metadata(path).at(path)?))
}

pub fn list(job: &mut FileJob) -> Result<(), Failure> {
    let itself = stat(job.path)?;
    if itself.kind != EntryKind::Directory {
        return job.emit(&itself);
    }
    let mut entries =
        tree_watch::children(job.path, "".as_ref(), &mut Watch::default()).at(job.path)?;
    entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    entries.iter().try_for_each(|entry| job.emit(entry))
}

pub fn tree(job: &mut FileJob) -> Result<(), Failure> {
    tree_watch::walk(job.path, &mut Watch::default(), |_, entries| {
        entries.iter().try_for_each(|entry| job.emit(entry))
    })
}

pub fn watched_tree(job: &mut FileJob, query: TreeQuery) -> Result<u64, Failure> {
    let mut lister = LISTER.lock().unwrap_or_else(PoisonError::into_inner);
    let lister = lister.get_or_insert_with(|| Lister::new(Watch::on()));
    lister.list(job.path, query, |item| job.emit(&item))
}

/// The reply of [`watched_tree`], if it needs no thread.
pub fn watched_tree_at_once(path: &Path, query: TreeQuery) -> Option<u64> {
    LISTER.try_lock().ok()?.as_mut()?.reply_at_once(path, query)
}
