//! Reaches into volumes, through the engine's archive requests or a helper that runs on them.

mod accounts;
pub(crate) mod named;
pub(crate) mod nested;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use backend::{
    ByteStream, Duplex, Lent, MergeRequest, NewFiles, Snapshot, ToolsRequest, VOLUMES_DIR,
    VolumeInfo, Volumes, volume_path,
};
use futures_util::future::try_join_all;
use model::Owner;
use model::plan::{NestedMount, VolumeKind};
use model::spec::{InstanceName, MountPath};
use session::Session;
use tarball::Archive;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wire::layout::STATE_DIR;

use crate::containers::ContainerSpec;
use crate::containers::helpers::Helpers;
use crate::engine::{Engine, Lifetime};
use crate::image::declared_volumes;
use crate::own_images::OwnImage;

const FILES_LIFETIME_SECONDS: u64 = 24 * 3600;
const TOOLS_LIFETIME_SECONDS: u64 = 3600;
const STATE_ATTEMPTS: usize = 3;

#[async_trait]
impl Volumes for Engine {
    async fn create_volume(&self, instance: &InstanceName, volume: &VolumeInfo) -> Result<()> {
        named::create(self, instance, volume).await.map(drop)
    }

    async fn remove_volumes(&self, instance: &InstanceName, names: &[String]) -> Result<()> {
        try_join_all(names.iter().map(|name| named::remove(self, instance, name))).await.map(drop)
    }

    async fn read_volumes(
        &self,
        instance: &InstanceName,
        names: &[String],
    ) -> Result<Lent<ByteStream>> {
        let container =
            self.create(&access(self, instance, names).await?, Lifetime::UntilRemoved).await?;
        Ok(self.lend(self.download(&container, VOLUMES_DIR), container))
    }

    async fn write_volumes(
        &self,
        instance: &InstanceName,
        names: &[String],
        tar: ByteStream,
    ) -> Result<()> {
        let upload = |container: String| async move { self.upload(&container, "/", tar).await };
        self.with_container(&access(self, instance, names).await?, upload).await
    }

    async fn read_state(
        &self,
        instance: &Snapshot,
        files: &[&str],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        with_state(self, instance, |container, folder| async move {
            let mut contents = Vec::new();
            for file in files {
                contents.push(
                    self.read_file(&container, &format!("{folder}/{}", in_state(file))).await?,
                );
            }
            Ok(contents)
        })
        .await
    }

    async fn write_state(&self, instance: &Snapshot, file: &str, content: &[u8]) -> Result<()> {
        with_state(self, instance, |container, folder| async move {
            let mut archive = Archive::new()?;
            archive.file(in_state(file), Owner::PADDOCK, 0o600, content)?;
            self.upload(&container, &folder, archive.into_stream()?).await
        })
        .await
    }

    async fn open_files(
        &self,
        instance: &InstanceName,
        user: Owner,
        volumes: &[(MountPath, String)],
    ) -> Result<(Session, Vec<MountPath>)> {
        let (safe, gaps) = mountable(self, instance, user, volumes).await?;
        let until = self.clock().await? + FILES_LIFETIME_SECONDS;
        let files = OwnImage::Helper.helpers(self, instance).await?.files(user, &safe, until);
        let Duplex { reader, writer } = self.run_attached(&files, true).await?;
        Ok((Session::open(reader, writer).await?, gaps))
    }

    async fn open_tools(
        &self,
        instance: &InstanceName,
        request: ToolsRequest<'_>,
    ) -> Result<Session> {
        let declared = declared_volumes(self, request.image).await?.context("its image is gone")?;
        let (safe, _) = mountable(self, instance, request.user, request.volumes).await?;
        let until = self.clock().await? + TOOLS_LIFETIME_SECONDS;
        let helpers = Helpers { instance: instance.clone(), image: request.image.to_owned() };
        let runtime = self.runtime(request.runtime).await?;
        let tools = helpers.tools(&request, &safe, &declared, until).under(runtime.as_ref());
        let Duplex { reader, writer } = self.run_attached(&tools, true).await?;
        Session::open(reader, writer).await
    }

    async fn measure(&self, instance: &InstanceName, user: Owner, names: &[String]) -> Result<u64> {
        Ok(self.usage(instance, user, names).await?.used.bytes)
    }

    async fn merge(
        &self,
        instance: &InstanceName,
        request: MergeRequest<'_>,
    ) -> Result<renewal::Report> {
        let helpers = match &request.files {
            NewFiles::Image(image) => Helpers { instance: instance.clone(), image: image.clone() },
            NewFiles::Tar(_) => OwnImage::Helper.helpers(self, instance).await?,
        };
        let declared = declared_volumes(self, &helpers.image).await?.unwrap_or_default();
        let merge = helpers.merge(&request, &declared);
        let container = self.create(&merge, Lifetime::WhileAttached).await?;
        if let NewFiles::Tar(tar) = request.files {
            self.upload(&container, "/", tar).await?;
        }
        let Duplex { mut reader, mut writer } = self.start_attached(&container, true).await?;
        writer.write_all(format!("{}\n", serde_json::to_string(request.job)?).as_bytes()).await?;
        writer.flush().await?;
        let mut report = Vec::new();
        reader.read_to_end(&mut report).await?;
        self.remove_container(&container).await?;
        serde_json::from_slice(&report).context("the helper was cut short")
    }
}

/// A container in which the engine's archive requests find these volumes, which must exist.
pub(crate) async fn access(
    engine: &Engine,
    instance: &InstanceName,
    volumes: &[String],
) -> Result<ContainerSpec> {
    Ok(OwnImage::Helper.helpers(engine, instance).await?.volume_access(volumes))
}

/// The volumes that a helper may mount, and the paths of those with a link on their way.
async fn mountable<'a>(
    engine: &Engine,
    instance: &InstanceName,
    user: Owner,
    volumes: &'a [(MountPath, String)],
) -> Result<(Vec<&'a (MountPath, String)>, Vec<MountPath>)> {
    let mounts: Vec<_> = volumes.iter().map(|(path, name)| (path, name.as_str())).collect();
    let etc = mounts.iter().find(|(path, _)| path.as_str() == accounts::FOLDER);
    let etc = etc.map(|(_, volume)| (*volume, user));
    let linked = nested::prepare(engine, instance, &NestedMount::among(&mounts, &[]), etc).await?;
    let (gaps, safe): (Vec<_>, Vec<_>) =
        volumes.iter().partition(|(path, _)| linked.iter().any(|bad| path.is_within(bad)));
    Ok((safe, gaps.into_iter().map(|(path, _)| path.clone()).collect()))
}

/// Lends `work` a container that mounts the state volume, and the folder at which it does.
///
/// Another command may remove that container meanwhile, even one that was killed. The engine then
/// says of each file that it is missing, so the work is done again.
async fn with_state<T, Work: Future<Output = Result<T>>>(
    engine: &Engine,
    instance: &Snapshot,
    work: impl Fn(String, String) -> Work,
) -> Result<T> {
    let attempt = |container: String, folder: String| {
        let work = work(container.clone(), folder);
        async move {
            let outcome = work.await;
            engine.state_of(&container).await?.map(|_| outcome).transpose()
        }
    };
    if let Some(egress) = instance.egress()
        && let Some(value) = attempt(egress.id.clone(), STATE_DIR.to_owned()).await?
    {
        return Ok(value);
    }
    let volumes = [VolumeKind::State.of(&instance.name)];
    for _ in 0..STATE_ATTEMPTS {
        let access = access(engine, &instance.name, &volumes).await?;
        let lend = |container| attempt(container, volume_path(&volumes[0]));
        if let Some(value) = engine.with_container(&access, lend).await? {
            return Ok(value);
        }
    }
    bail!("another command is at work on {}; try again", instance.name)
}

fn in_state(path: &str) -> &str {
    path.strip_prefix(STATE_DIR).unwrap_or(path).trim_start_matches('/')
}
