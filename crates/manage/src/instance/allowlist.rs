//! The allowlist in force, which `egress` keeps in the state volume.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use egress_policy::{Allowlist, Hostname};
use wire::egress::Request;
use wire::layout::ALLOWLIST_FILE;

use super::Instance;
use crate::error::Hint;
use crate::spec::hosts;

type Hosts = BTreeSet<Hostname>;

/// A file that is missing lists no host.
pub(crate) fn parse_allowlist(file: Option<Vec<u8>>) -> Result<Hosts> {
    hosts::from_lines(&String::from_utf8(file.unwrap_or_default())?, Path::new(ALLOWLIST_FILE))
}

impl Instance {
    /// Allows or revokes hosts, whether or not it runs. Returns the list as it was.
    pub(crate) async fn steer(&self, named: &Hosts, allow: bool) -> Result<Hosts> {
        if self.egress().is_some_and(|egress| egress.running) {
            self.steer_running(named, allow).await
        } else {
            self.steer_stored(named, allow).await
        }
    }

    async fn steer_running(&self, named: &Hosts, allow: bool) -> Result<Hosts> {
        let mut control = self.control().await?;
        let before = control.ask(&Request::Describe).await?.hosts;
        let hosts = named.iter().map(Hostname::to_string).collect();
        let request = if allow { Request::Allow { hosts } } else { Request::Revoke { hosts } };
        control.ask(&request).await?;
        Ok(before.iter().map(|host| host.parse()).collect::<Result<_, _>>()?)
    }

    async fn steer_stored(&self, named: &Hosts, allow: bool) -> Result<Hosts> {
        let stored = self.stored().await?.context("it has never finished starting");
        let before = stored.hint("give the hosts to `manage start` with --allow")?.hosts;
        let after = if allow { &before | named } else { &before - named };
        self.write_state(ALLOWLIST_FILE, Allowlist::from_iter(after).to_string().as_bytes())
            .await?;
        Ok(before)
    }
}
