//! Keeps a container startable whose `/etc` is a volume. The runtime opens the account files there,
//! and fails on a folder or waits on a pipe for good.

use anyhow::Result;
use backend::volume_path;
use layer::PathKind;
use model::Owner;
use tarball::Archive;

use crate::engine::Engine;

pub(super) const FOLDER: &str = "/etc";
const MOST_BYTES: u64 = 16 << 20;

/// Puts an empty file in place of either that is none. `container` gives access to the volume.
pub(super) async fn mend(
    engine: &Engine,
    container: &str,
    volume: &str,
    owner: Owner,
) -> Result<()> {
    for name in ["passwd", "group"] {
        let path = format!("{}/{name}", volume_path(volume));
        // To the engine, a pipe is a file of no bytes.
        if let None | Some(PathKind::File { size: 1..=MOST_BYTES }) =
            engine.stat(container, &path).await?
        {
            continue;
        }
        let mut archive = Archive::new()?;
        archive.file(path, owner, 0o644, b"")?;
        engine.upload(container, "/", archive.into_stream()?).await?;
    }
    Ok(())
}
