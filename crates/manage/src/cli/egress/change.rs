//! What `allow`, `revoke` and the keys of `egress --follow` do, and say of it.

use std::collections::BTreeSet;

use anyhow::Result;
use config::settings;
use egress_policy::Hostname;

use crate::cli::print;
use crate::instance::{HostAction, Instance};

pub(super) async fn change(
    instance: &Instance,
    named: &BTreeSet<Hostname>,
    action: HostAction,
) -> Result<()> {
    let before = instance.change_hosts(named, action).await?;
    for host in named {
        before.words(host, action).map_or_else(print::warn, print::note);
    }
    Ok(())
}

pub(super) async fn save(instance: &Instance, named: &BTreeSet<Hostname>) -> Result<()> {
    let record = instance.refresh().await?.existing()?.record().await?;
    print::note(format!("Saved to {}", settings::save_hosts(&record.spec, named)?.display()));
    Ok(())
}
