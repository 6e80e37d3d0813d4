//! Keeps one list of hosts for all the containers of a client. What `allow` or `revoke` does to
//! one of them holds for the others, and for those that come later.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use backend::ControlChannel;
use tokio::sync::Mutex;
use wire::egress::ControlRequest;

/// Between calls too, since a proxy that ends takes its list along.
const INTERVAL: Duration = Duration::from_millis(500);

type HostNames = BTreeSet<String>;

pub(super) struct SharedHosts(Mutex<Alignment>);

struct Alignment {
    hosts: HostNames,
    proxies: Vec<WatchedProxy>,
}

struct WatchedProxy {
    control: ControlChannel,
    /// As last seen.
    hosts: HostNames,
}

impl SharedHosts {
    pub(super) fn start(hosts: HostNames) -> Arc<Self> {
        let shared_hosts = Arc::new(Self(Mutex::new(Alignment { hosts, proxies: Vec::new() })));
        let watched = Arc::downgrade(&shared_hosts);
        tokio::spawn(async move {
            while let Some(shared_hosts) = watched.upgrade() {
                // The next call tries again, and fails if it cannot.
                let _ = shared_hosts.align().await;
                tokio::time::sleep(INTERVAL).await;
            }
        });
        shared_hosts
    }

    /// Takes in a proxy that was started with these hosts.
    pub(super) async fn add(&self, control: ControlChannel, hosts: HostNames) {
        self.0.lock().await.proxies.push(WatchedProxy { control, hosts });
    }

    pub(super) async fn align(&self) -> Result<()> {
        let Alignment { hosts, proxies } = &mut *self.0.lock().await;
        let mut revoked = HostNames::new();
        for mut proxy in std::mem::take(proxies) {
            let Ok(described) = proxy.control.ask(&ControlRequest::Describe).await else {
                continue;
            };
            let before = std::mem::replace(&mut proxy.hosts, HostNames::from_iter(described.hosts));
            hosts.extend(&proxy.hosts - &before);
            revoked.extend(&before - &proxy.hosts);
            proxies.push(proxy);
        }
        hosts.retain(|host| !revoked.contains(host));
        for proxy in proxies.iter_mut().filter(|proxy| proxy.hosts != *hosts) {
            proxy.set(hosts).await.context("cannot pass on a change to the allowed hosts")?;
        }
        Ok(())
    }
}

impl WatchedProxy {
    async fn set(&mut self, hosts: &HostNames) -> Result<()> {
        let revoke = ControlRequest::Revoke { hosts: Vec::from_iter(&self.hosts - hosts) };
        self.control.ask(&revoke).await?;
        self.hosts.retain(|host| hosts.contains(host));
        self.control
            .ask(&ControlRequest::Allow { hosts: Vec::from_iter(hosts - &self.hosts) })
            .await?;
        self.hosts.clone_from(hosts);
        Ok(())
    }
}
