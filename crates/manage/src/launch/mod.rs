//! Bringing an instance up: create, seal, provision `egress`, and only then release the apps.

mod data_session;
mod diagnosis;
mod first_content;
mod nested;
mod networks;
pub(crate) mod oneoff;
mod ports;
mod readiness;
mod release;
mod repair;
mod start;
mod subnets;
mod ticket;
mod volumes;

pub(crate) use self::repair::is_recorded;
pub(crate) use self::start::{Options, start};

/// Host folders can change between starts, so they are judged at each one.
fn check_host_paths(
    engine: &crate::engine::Engine,
    spec: &mut crate::spec::Spec,
) -> anyhow::Result<()> {
    for mount in &mut spec.mounts {
        engine.require_local("`mounts`")?;
        mount.from = crate::mounts::check(&mount.from)?;
    }
    Ok(())
}
