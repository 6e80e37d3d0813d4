//! The disk that holds the engine's volumes.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use host::random;
use model::Owner;
use model::spec::InstanceName;
use report::text::BinaryBytes;
use report::{Hint, events};
use rustix::fs::{Mode, OFlags};
use tokio::io::AsyncReadExt;
use wire::disk::{Disk, Excess, Usage};

use crate::compose::{Container, Mount};
use crate::runtime;
use super::{Engine, Holder, Lifetime};

/// Counting files takes as long as there are files.
const PATIENCE: Duration = Duration::from_secs(3);
const LOCAL_PAUSE: Duration = Duration::from_millis(50);
/// There each look takes a container.
const REMOTE_PAUSE: Duration = Duration::from_secs(2);
/// How the engine and our own programs word it.
const NO_SPACE: &str = "no space left on device";

impl Engine {
    /// Its [`room`](Disk::room) is what may still be stored.
    pub(crate) async fn disk(&self) -> Result<Disk> {
        if let Some(disk) = self.local_disk().await {
            return Ok(disk);
        }
        let mut anonymous = Mount::volume("", &Holder::path("empty"));
        anonymous.source = None;
        let nobody = format!("disk-{}", random::suffix()).parse()?;
        Ok(self.measure(&nobody, Owner::PADDOCK, vec![anonymous]).await?.disk)
    }

    /// What the disk is short of, if it is below its floor.
    pub(crate) async fn disk_shortage(&self) -> Option<String> {
        match self.disk().await {
            Ok(disk) => shortage(&disk),
            Err(error) => format!("{error:#}")
                .to_lowercase()
                .contains(NO_SPACE)
                .then(|| "the engine's disk has no space or no inodes left".to_owned()),
        }
    }

    /// On a full disk anything can fail, and seldom with an error that says so.
    pub(crate) async fn naming_the_disk<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let error = match work.await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        Err(match self.disk_shortage().await {
            Some(shortage) => {
                error.hint(format!("{shortage}: {}", Excess::BytesUnderFloor.remedy()))
            }
            None => error,
        })
    }

    /// Returns once the disk is below its floor, and has lost a quarter of what it had free.
    pub(crate) async fn running_out(&self) -> String {
        let pause = if self.local_disk().await.is_some() { LOCAL_PAUSE } else { REMOTE_PAUSE };
        let mut first = None;
        loop {
            tokio::time::sleep(pause).await;
            let Ok(disk) = self.disk().await else { continue };
            let (had, has) = (*first.get_or_insert(disk.free), disk.free);
            if let Some(shortage) = shortage(&disk)
                && (has.bytes < had.bytes / 4 * 3 || has.files < had.files / 4 * 3)
            {
                return shortage;
            }
        }
    }

    /// Only where that costs no container.
    pub(crate) async fn warn_of_full_disk(&self) {
        if let Some(shortage) = self.local_disk().await.as_ref().and_then(shortage) {
            events::warn(format!("{shortage}, so an app that keeps writing will be ended"));
        }
    }

    /// What `owner` can find in these volumes, which are not changed.
    pub(crate) async fn measure(
        &self,
        instance: &InstanceName,
        owner: Owner,
        volumes: Vec<Mount>,
    ) -> Result<Usage> {
        let image = runtime::Image::Helper.ensure(self).await?;
        let mut container = Container::helper(instance, "usage", &image, &["usage"]);
        container.user = owner.to_string();
        container.command.extend(volumes.iter().map(|mount| mount.target.clone()));
        let read_only = |mount: Mount| Mount { read_only: mount.source.is_some(), ..mount };
        container.volumes = volumes.into_iter().map(read_only).map(Mount::without_copy).collect();
        let name = self.create(&container, Lifetime::WhileAttached).await?;
        let read = async {
            let (mut stream, mut answer) = (self.start_attached(&name, true).await?, Vec::new());
            let read = tokio::time::timeout(PATIENCE, stream.reader.read_to_end(&mut answer)).await;
            read.map_err(|_| anyhow!("it takes too long"))??;
            anyhow::Ok(serde_json::from_slice(&answer)?)
        };
        let usage = read.await;
        self.remove(&name).await?;
        usage.context("cannot measure the engine's disk")
    }

    async fn local_disk(&self) -> Option<Disk> {
        if !self.endpoint.is_local() {
            return None;
        }
        let root = Path::new(self.info().await.ok()?.docker_root_dir.as_deref()?);
        // The first may be a disk of its own, and the engine may keep other users from it.
        [root.join("volumes"), root.to_owned()].iter().find_map(|folder| {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            Disk::holding(rustix::fs::open(folder, flags, Mode::empty()).ok()?).ok()
        })
    }
}

