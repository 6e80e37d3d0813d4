//! The fake's volumes.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use backend::{
    ByteStream, Container, Lent, MergeRequest, Role, Snapshot, ToolsRequest, VolumeInfo, Volumes,
    volume_path,
};
use futures_util::{StreamExt, TryStreamExt};
use host::random;
use model::Owner;
use model::spec::{InstanceName, MountPath};
use session::Session;
use tar::EntryType;
use tarball::Archive;

use super::Fake;
use super::world::FakeContainer;

#[async_trait]
impl Volumes for Fake {
    async fn create_volume(&self, instance: &InstanceName, volume: &VolumeInfo) -> Result<()> {
        self.call("create_volume").await?.create_volume(instance, volume);
        Ok(())
    }

    async fn remove_volumes(&self, _: &InstanceName, names: &[String]) -> Result<()> {
        self.call("remove_volumes").await?.volumes.retain(|name, _| !names.contains(name));
        Ok(())
    }

    async fn read_volumes(&self, _: &InstanceName, names: &[String]) -> Result<Lent<ByteStream>> {
        let (mut world, mut archive) = (self.call("read_volumes").await?, Archive::new()?);
        for name in names {
            let volume = world.volume(name)?;
            let owner = volume.info.owner.unwrap_or(Owner::ROOT);
            for (path, (kind, content)) in &volume.entries {
                let path = Path::new(&volume_path(name)).join(path);
                match kind {
                    EntryType::Directory => archive.folder(path, owner, 0o755)?,
                    _ => archive.file(path, owner, 0o644, content)?,
                }
            }
        }
        Ok(Lent { value: archive.into_stream()?.boxed(), give_back: Box::pin(async { Ok(()) }) })
    }

    async fn write_volumes(
        &self,
        _: &InstanceName,
        names: &[String],
        tar: ByteStream,
    ) -> Result<()> {
        let tar = tar.try_collect::<Vec<_>>().await?.concat();
        let mut world = self.call("write_volumes").await?;
        tarball::walk(&tar[..], |entry, input: &mut dyn Read| {
            let (path, mut content) = (Path::new("/").join(entry.path), Vec::new());
            let found = names
                .iter()
                .find_map(|name| Some((name, path.strip_prefix(volume_path(name)).ok()?)));
            let (name, path) = found.context("an entry lies in none of the volumes")?;
            input.read_to_end(&mut content)?;
            world.volume(name)?.entries.insert(path.to_owned(), (entry.kind, content));
            Ok(true)
        })
    }

    async fn read_state(
        &self,
        instance: &Snapshot,
        files: &[&str],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut world = self.call("read_state").await?;
        files.iter().map(|file| world.read_state(&instance.name, file)).collect()
    }

    async fn write_state(&self, instance: &Snapshot, file: &str, content: &[u8]) -> Result<()> {
        self.call("write_state").await?.write_state(&instance.name, file, content)
    }

    async fn open_files(
        &self,
        instance: &InstanceName,
        _: Owner,
        volumes: &[(MountPath, String)],
    ) -> Result<(Session, Vec<MountPath>)> {
        let id = instance.resource(format!("_files-{}", random::suffix()));
        let info = Container { id: id.clone(), role: Some(Role::Helper), ..Container::default() };
        let helper = FakeContainer {
            volumes: volumes.to_vec(),
            ..FakeContainer::new(instance, info, u64::MAX)
        };
        self.call("open_files").await?.containers.insert(id.clone(), helper);
        Ok((self.supervise(id, true).await?, Vec::new()))
    }

    async fn open_tools(
        &self,
        instance: &InstanceName,
        request: ToolsRequest<'_>,
    ) -> Result<Session> {
        Ok(self.open_files(instance, request.user, request.volumes).await?.0)
    }

    async fn measure(&self, _: &InstanceName, _: Owner, names: &[String]) -> Result<u64> {
        let world = self.call("measure").await?;
        let entries = names.iter().flat_map(|name| world.volumes[name].entries.values());
        Ok(entries.map(|(_, content)| content.len() as u64).sum())
    }

    async fn merge(&self, _: &InstanceName, _: MergeRequest<'_>) -> Result<renewal::Report> {
        bail!("the fake's images have no files to merge")
    }
}
