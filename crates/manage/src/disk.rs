//! The back end's disk, when it is short of room.

use anyhow::Result;
use backend::{DiskFull, SharedBackend};
use report::{Hint, events};
use wire::disk::{Amount, Excess};

/// What the disk is short of, if it is below its floor.
pub(crate) async fn shortage(backend: &SharedBackend) -> Option<String> {
    match backend.disk().await {
        Ok(disk) => backend::shortage(&disk?),
        Err(error) => error.downcast_ref::<DiskFull>().map(ToString::to_string),
    }
}

/// What can be added before the floor is reached. A claim of its own has no bound that is known ahead.
pub(crate) async fn room(backend: &SharedBackend) -> Result<Amount> {
    let unbounded = Amount { bytes: u64::MAX, files: u64::MAX };
    Ok(backend.disk().await?.map_or(unbounded, |disk| disk.room()))
}

/// On a full disk anything can fail, and seldom with an error that says so. This adds a hint that does.
pub(crate) async fn blaming<T>(
    backend: &SharedBackend,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let error = match work.await {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    Err(match shortage(backend).await {
        Some(shortage) => error.hint(format!("{shortage}: {}", Excess::BytesUnderFloor.remedy())),
        None => error,
    })
}

pub(crate) async fn warn_if_short(backend: &SharedBackend) {
    if let Some(shortage) = backend.disk_at_hand().await.as_ref().and_then(backend::shortage) {
        events::warn(format!("{shortage}, so an app that keeps writing will be ended"));
    }
}
