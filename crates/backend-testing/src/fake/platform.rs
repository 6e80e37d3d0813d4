//! What the fake can enforce and show, which is nothing, and its clock.

use anyhow::{Result, bail};
use async_trait::async_trait;
use backend::{CanarySite, Duplex, Inspection, Inspector, Lent, Platform};
use model::plan::{Launch, Purpose};
use model::spec::Spec;
use wire::disk::{Amount, Disk};

use super::Fake;

#[async_trait]
impl Platform for Fake {
    async fn describe(&self) -> Result<String> {
        Ok("a fake, in memory".to_owned())
    }

    async fn require_protections(&self, _: Purpose) -> Result<()> {
        self.call("require_protections").await.map(drop)
    }

    fn require_host_folders(&self) -> Result<()> {
        Ok(())
    }

    async fn fit(&self, spec: Spec) -> Result<Spec> {
        self.call("fit").await.map(|_| spec)
    }

    async fn now(&self) -> Result<u64> {
        Ok(self.call("now").await?.now)
    }

    async fn disk(&self) -> Result<Option<Disk>> {
        let all = Amount { bytes: 1 << 40, files: 1 << 30 };
        Ok(Some(Disk { size: all, free: all }))
    }

    async fn disk_at_hand(&self) -> Option<Disk> {
        None
    }
}

/// It isolates nothing, so `verify` can never pass on it.
#[async_trait]
impl Inspector for Fake {
    async fn inspect(&self, _: &Launch) -> Result<Inspection> {
        bail!("the fake isolates nothing")
    }

    async fn start_canary(&self, _: &Launch, _: CanarySite) -> Result<Lent<Duplex>> {
        bail!("the fake has no network")
    }
}
