//! What `manage` does to an instance from outside, for a program's sandbox.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use config::hosts;
use model::audit;
use model::spec::Span;
use serde::Deserialize;
use wire::audit::AUDIT_FILE;

use super::messages::Reply;
use super::served::Served;
use crate::instance::{self, HostAction, Instance};
use crate::verify;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ManagingCall {
    Allow {
        hosts: Vec<String>,
    },
    Revoke {
        hosts: Vec<String>,
    },
    Audit {},
    Verify {
        online: bool,
    },
    Extend {
        by: Span,
    },
    /// Replies true if there is still an instance to remove.
    Stop {},
    Remove {},
}

impl ManagingCall {
    pub(super) const NAMES: [&str; 7] =
        ["allow", "revoke", "audit", "verify", "extend", "stop", "remove"];

    pub(super) async fn perform(self, served: &Served) -> Result<Reply> {
        let (backend, name) = (&served.place.backend, &served.place.name);
        if matches!(self, Self::Verify { .. } | Self::Extend { .. }) {
            served.sandbox.end().map_or(Ok(()), Err)?;
            ensure!(!served.sandbox.is_closed(), session_protocol::Error::Closed);
        }
        match self {
            Self::Allow { hosts } => change_hosts(served, &hosts, HostAction::Allow).await,
            Self::Revoke { hosts } => change_hosts(served, &hosts, HostAction::Revoke).await,
            Self::Audit {} => {
                let records = Instance::find(backend, name).await?.read_state(AUDIT_FILE).await?;
                Reply::of(audit::parse(&records.unwrap_or_default())?)
            }
            Self::Verify { online } => {
                served.sandbox.mark_deadline().await?;
                let instance = Instance::find(backend, name).await?;
                Reply::of(match served.sandbox.record().await {
                    Some(record) => verify::run_on(&instance, &record, online).await?,
                    None => verify::run(&instance, online).await?,
                })
            }
            Self::Extend { by } => {
                served.sandbox.mark_deadline().await?;
                Reply::of(instance::extend(backend, name, by).await?.0)
            }
            // Closing it does both, once its last changes have come back.
            Self::Stop {} | Self::Remove {} if !served.source.is_instance() => Ok(Reply::default()),
            Self::Stop {} => {
                instance::stop(backend, name).await?;
                Reply::of(!served.is_temporary)
            }
            Self::Remove {} => instance::delete(backend, name).await.map(|()| Reply::default()),
        }
    }
}

async fn change_hosts(served: &Served, named: &[String], action: HostAction) -> Result<Reply> {
    let (backend, name) = (&served.place.backend, &served.place.name);
    let named: BTreeSet<_> = named.iter().map(|host| hosts::one(host)).collect::<Result<_>>()?;
    ensure!(!named.is_empty(), "no host was named");
    let instance = Instance::containers_of(backend, name).await?;
    instance.change_hosts(&named, action).await.map(|_| Reply::default())
}
