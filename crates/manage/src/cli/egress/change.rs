//! What `allow`, `revoke` and the keys of `egress --follow` do, and say of it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use config::settings;
use egress_policy::Hostname;

use crate::cli::ui;
use crate::instance::{HostAction, Instance};

pub(super) async fn change(
    instance: &Instance,
    named: &BTreeSet<Hostname>,
    action: HostAction,
) -> Result<()> {
    let before = instance.change_hosts(named, action).await;
    let before = before.with_context(|| format!("cannot change the hosts of {}", instance.name))?;
    for host in named {
        match (action, before.listed.contains(host)) {
            (HostAction::Allow, false) => ui::note(format!("Allowed {host}")),
            (HostAction::Allow, true) => ui::note(format!("{host} was allowed already")),
            (HostAction::Revoke, true) => ui::note(format!("Revoked {host}")),
            (HostAction::Revoke, false) if before.asks => ui::note(format!("Refused {host}")),
            (HostAction::Revoke, false) => ui::warn(format!("{host} was not on the allowlist")),
        }
    }
    Ok(())
}

pub(super) async fn save(instance: &Instance, named: &BTreeSet<Hostname>) -> Result<()> {
    let record = instance.refresh().await?.existing()?.record().await?;
    ui::note(format!("Saved to {}", settings::save_hosts(&record.spec, named)?.display()));
    Ok(())
}
