//! From the images that a spec names to those that an instance runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use async_trait::async_trait;
use model::Owner;
use model::plan::ImageFacts;
use model::spec::{InstanceName, MountPath, Service, ServiceName, Spec};
use renewal::{Item, Listing, Name};
use tar::EntryType;
use tarball::TarEntry;
use wire::audit;
use wire::egress::UpstreamWithLogin;

#[async_trait]
pub trait Images: Send + Sync {
    /// Builds, loads and prepares what each service needs, in the spec's order.
    async fn prepare_images(
        &self,
        instance: &InstanceName,
        spec: &Spec,
        options: &ImageOptions,
    ) -> Result<Vec<ImageFacts>>;

    /// What an image has in a folder. `None` if the image is gone, or has no such folder.
    async fn list_image(
        &self,
        instance: &InstanceName,
        image: &str,
        folder: &MountPath,
    ) -> Result<Option<Listing>>;

    /// The oldest few of the images that were built for the instance, with or without a name.
    async fn built_images(&self, instance: &InstanceName) -> Result<Vec<String>>;

    /// Lets `to` run the very images that were built for `from`.
    async fn share_images(&self, from: &InstanceName, to: &InstanceName) -> Result<()>;

    async fn forget_images(&self, instance: &InstanceName) -> Result<()>;

    /// Removes those of ours that no start can use, and returns their names.
    async fn remove_unused_images(&self) -> Result<Vec<String>>;
}

/// Makes the images that no registry has, for a back end that cannot.
#[async_trait]
pub trait Builder: Send + Sync {
    /// Changes with the toolbox's recipe.
    fn toolbox_name(&self) -> String;

    /// Returns the ID of the service's image, with the spec's agent installed.
    async fn build(
        &self,
        instance: &InstanceName,
        spec: &Spec,
        service: &Service,
        options: &ImageOptions,
    ) -> Result<String>;

    /// As `docker save` writes it.
    async fn save(&self, image: &str) -> Result<File>;
}

#[derive(Clone, Default)]
pub struct ImageOptions {
    /// Build again even if an earlier build is there.
    pub rebuild: bool,
    /// Install the agent again, though its image is there.
    pub reinstall: bool,
    /// Who owns each service's existing data. It must go on running as that user.
    pub owners: BTreeMap<ServiceName, Owner>,
    /// For each service that has run, whether its home was `/root`.
    pub live_in_root: BTreeMap<ServiceName, bool>,
    /// The images are for `run` and its like, and belong to no instance.
    pub one_off: bool,
    /// A build may pull its base from any registry, and not only from Docker Hub.
    pub pulls_any_base: bool,
    /// For builds, the spec's `upstream_proxy` with its login.
    pub upstream_proxy: Option<UpstreamWithLogin>,
    /// Receives what the builds asked their proxies for, even if they fail.
    pub audit: BuildAudit,
}

/// The static programs that run inside containers. A back end puts them into its images.
#[derive(Clone, Copy)]
pub struct Programs {
    /// Changes whenever one of them does.
    pub hash: &'static str,
    pub egress_proxy: fn() -> Vec<u8>,
    pub supervisor_and_probe: fn() -> [Vec<u8>; 2],
    pub demo: fn() -> Vec<u8>,
}

/// What the proxies of builds recorded. Its clones share their records.
#[derive(Debug, Clone, Default)]
pub struct BuildAudit(Arc<Mutex<audit::Totals>>);

impl BuildAudit {
    pub fn add(&self, records: impl IntoIterator<Item = audit::AuditRecord>) {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        records.into_iter().for_each(|record| totals.add(record, usize::MAX));
    }

    pub fn take(&self) -> Vec<audit::AuditRecord> {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *totals).into_records().collect()
    }
}

/// Adds an entry of a tar stream, whose paths begin with `depth` parts for the folder itself.
pub fn add_to_listing(
    listing: &mut Listing,
    depth: usize,
    entry: TarEntry,
    content: &mut dyn Read,
) -> Result<()> {
    let below = |path: &Path| Name::new(path.iter().skip(depth).collect::<PathBuf>()).ok();
    let item = match entry.kind {
        EntryType::Directory => Some(Item::folder(entry.mode)),
        EntryType::Regular => Some(Item::file(entry.mode, content)?),
        EntryType::Symlink => Some(Item::link(&entry.link)),
        EntryType::Link => below(&entry.link).and_then(|other| listing.get(&other).cloned()),
        _ => None,
    };
    listing.extend(below(&entry.path).zip(item));
    Ok(())
}
