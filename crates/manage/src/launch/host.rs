//! Whether this engine and this machine can give what the settings ask of them.

use anyhow::{Result, anyhow};
use model::spec::Spec;
use report::Hint;
use workspace::mounts;

use crate::engine::Engine;

/// The spec with the real paths of its mounts, and limits that the engine takes. Folders can
/// change between starts, so they are judged at each one.
pub(super) async fn fit(engine: &Engine, mut spec: Spec) -> Result<Spec> {
    for index in 0..spec.mounts.len() {
        engine.require_local("`mounts`")?;
        spec.mounts[index].from = mounts::check(&spec.mounts[index].from, &spec)?;
    }
    if let Some((name, _)) = spec.forwards.iter().find(|(_, forward)| forward.host.is_none())
        && engine.is_rootless().await?
    {
        return Err(anyhow!("forwards.{name}: a rootless engine cannot reach the host's loopback")
            .hint("let the service listen on an address of the LAN, and forward to that"));
    }
    spec.limits = engine.fit(spec.limits).await?;
    Ok(spec)
}
