//! The fake's clock, locks and images.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use anyhow::{Result, bail};
use async_trait::async_trait;
use backend::{
    CanarySite, Duplex, ImageOptions, Images, Inspection, Inspector, Lent, Lock, Locks, Platform,
};
use model::Owner;
use model::plan::{ImageDefaults, ImageFacts, ImageLayout, Launch, Purpose};
use model::spec::{InstanceName, MountPath, Spec};
use renewal::Listing;
use tokio_util::sync::CancellationToken;
use wire::disk::{Amount, Disk};

use super::Fake;

const DEMO_PORT: u16 = 5173;

#[async_trait]
impl Platform for Fake {
    async fn describe(&self) -> Result<String> {
        Ok("a fake, in memory".to_owned())
    }

    async fn require_protections(&self, _: Purpose) -> Result<()> {
        self.call("require_protections").await.map(drop)
    }

    fn require_host_folders(&self) -> Result<()> {
        bail!("the fake mounts no folder")
    }

    async fn fit(&self, spec: Spec) -> Result<Spec> {
        self.call("fit").await.map(|_| spec)
    }

    async fn now(&self) -> Result<u64> {
        Ok(self.call("now").await?.now)
    }

    async fn disk(&self) -> Result<Disk> {
        let all = Amount { bytes: 1 << 40, files: 1 << 30 };
        Ok(Disk { size: all, free: all })
    }

    async fn disk_at_hand(&self) -> Option<Disk> {
        None
    }
}

struct FakeLock(Fake, String);

#[async_trait]
impl Locks for Fake {
    async fn try_lock(&self, subject: &str) -> Result<Option<Box<dyn Lock>>> {
        let locks = &mut self.call("try_lock").await?.locks;
        if locks.contains_key(subject) {
            return Ok(None);
        }
        locks.insert(subject.to_owned(), None);
        Ok(Some(Box::new(FakeLock(self.clone(), subject.to_owned()))))
    }

    async fn ask_to_give_way(&self, subject: &str) -> Result<bool> {
        let listener = self.call("ask_to_give_way").await?.locks.get(subject).cloned().flatten();
        Ok(listener.inspect(CancellationToken::cancel).is_some())
    }
}

#[async_trait]
impl Lock for FakeLock {
    fn share_with_children(&self) -> Result<()> {
        Ok(())
    }

    async fn give_way_when_asked(&self, work: &CancellationToken) -> Result<Infallible> {
        self.0.world().locks.insert(self.1.clone(), Some(work.clone()));
        std::future::pending().await
    }
}

impl Drop for FakeLock {
    fn drop(&mut self) {
        self.0.world().locks.remove(&self.1);
    }
}

#[async_trait]
impl Images for Fake {
    async fn prepare_images(
        &self,
        _: &InstanceName,
        spec: &Spec,
        _: &ImageOptions,
    ) -> Result<Vec<ImageFacts>> {
        self.call("prepare_images").await.map(drop)?;
        let facts = |image: String| ImageFacts {
            prepared: image.clone(),
            content: image.clone(),
            defaults: ImageDefaults {
                command: vec!["/demo".to_owned()],
                exposed: vec![DEMO_PORT],
                ..ImageDefaults::default()
            },
            layout: ImageLayout {
                source: image,
                owner: Owner { uid: 1000, gid: 1000 },
                own_home: None,
                real_paths: BTreeMap::new(),
                run_folders: BTreeSet::new(),
                stocked: BTreeSet::new(),
            },
        };
        Ok(spec.services.iter().map(|service| facts(service.image.to_string())).collect())
    }

    async fn list_image(
        &self,
        _: &InstanceName,
        _: &str,
        _: &MountPath,
    ) -> Result<Option<Listing>> {
        Ok(None)
    }

    async fn built_images(&self, _: &InstanceName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn share_images(&self, _: &InstanceName, _: &InstanceName) -> Result<()> {
        Ok(())
    }

    async fn forget_images(&self, _: &InstanceName) -> Result<()> {
        Ok(())
    }

    async fn remove_unused_images(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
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
