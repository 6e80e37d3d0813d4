//! Reaches into volumes, through the steward in `egress`'s container or in a helper.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{
    ByteStream, Duplex, Lent, MERGE_DIR, MergeRequest, NewFiles, Snapshot, ToolsRequest,
    VOLUMES_DIR, VolumeInfo, Volumes, volume_path,
};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use model::Owner;
use model::plan::{EGRESS, VolumeKind, VolumeMount};
use model::spec::{InstanceName, MountPath};
use serde_json::{Map, Value};
use session::Session;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use wire::disk::Usage;
use wire::layout::{STATE_DIR, SUPERVISOR};

use crate::api::{Command, Kind};
use crate::helpers::{SealedHelper, idler};
use crate::pod::{self, DATA, Resources, Sealed};
use crate::{Cluster, marks};

const FILES_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const TOOLS_LIFETIME: Duration = Duration::from_secs(3600);
/// Counting files takes as long as there are files.
const COUNTING_PATIENCE: Duration = Duration::from_secs(3);
const STATE_ATTEMPTS: usize = 3;
const BUFFER: usize = 1 << 18;

#[async_trait]
impl Volumes for Cluster {
    async fn create_volume(&self, instance: &InstanceName, volume: &VolumeInfo) -> Result<()> {
        let volumes = std::slice::from_ref(volume);
        if !volume.one_off {
            return self
                .add_volumes(
                    instance,
                    volumes,
                    volume.room.unwrap_or(0),
                    self.registry.annotation(),
                )
                .await;
        }
        let pod = self.main_pod(instance).await?.context("its pod is gone")?;
        self.annotate(Kind::Pods, &pod, marks::volume_annotations(volumes, self.api.now().await?))
            .await
    }

    async fn remove_volumes(&self, instance: &InstanceName, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.leases.require(instance).await?;
        let keys = Map::from_iter(names.iter().map(|name| (marks::volume_key(name), Value::Null)));
        let Some(claim) = self.claim(instance).await? else {
            let Some(pod) = self.main_pod(instance).await? else { return Ok(()) };
            return self.annotate(Kind::Pods, &pod, keys).await;
        };
        let (gone, kept): (Vec<_>, Vec<_>) =
            marks::volumes_of(&claim)?.into_iter().partition(|it| names.contains(&it.name));
        if kept.is_empty() {
            self.access.dismiss(instance);
            return self.delete_claim(claim).await;
        }
        // The folders first, or a new volume of that name would find the old files.
        let has_folder =
            |it: &&VolumeInfo| !it.is_transient() && it.kind != Some(VolumeKind::Importing);
        let folders =
            Vec::from_iter(gone.iter().filter(has_folder).map(|it| volume_path(&it.name)));
        if !folders.is_empty() {
            converse(self.steward(instance, &["remove"], &folders).await?, nothing()).await?;
        }
        self.annotate(Kind::Claims, &claim, keys).await
    }

    async fn read_volumes(
        &self,
        instance: &InstanceName,
        names: &[String],
    ) -> Result<Lent<ByteStream>> {
        self.access_pod(instance).await?;
        let (this, instance, names) = (self.clone(), instance.clone(), names.to_vec());
        let packing = async move {
            let Duplex { reader, writer } =
                this.steward(&instance, &["pack", VOLUMES_DIR], &names).await?;
            // An older server ends the program when its stdin is closed.
            anyhow::Ok(ReaderStream::with_capacity(reader, BUFFER).inspect(move |_| _ = &writer))
        };
        let tar = stream::once(packing)
            .map_err(|error| io::Error::other(format!("{error:#}")))
            .try_flatten();
        Ok(Lent { value: tar.fuse().boxed(), give_back: async { Ok(()) }.boxed() })
    }

    async fn write_volumes(
        &self,
        instance: &InstanceName,
        names: &[String],
        tar: ByteStream,
    ) -> Result<()> {
        self.leases.require(instance).await?;
        converse(self.steward(instance, &["unpack", VOLUMES_DIR], names).await?, tar)
            .await
            .map(drop)
    }

    async fn read_state(
        &self,
        instance: &Snapshot,
        files: &[&str],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let arguments = |folder: &str| files.iter().map(|file| in_state(folder, file)).collect();
        let answer = self.with_state(instance, "read", arguments, &[]).await?;
        let mut rest = &answer[..];
        let mut next = || {
            let (length, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')?);
            let length = str::from_utf8(length).ok()?.parse().ok();
            let (content, after) = after[1..].split_at_checked(length.unwrap_or(0))?;
            rest = after;
            Some(length.map(|_| content.to_vec()))
        };
        files.iter().map(|_| next().context("the steward was cut short")).collect()
    }

    async fn write_state(&self, instance: &Snapshot, file: &str, content: &[u8]) -> Result<()> {
        self.leases.require(&instance.name).await?;
        let arguments = |folder: &str| vec![in_state(folder, file), content.len().to_string()];
        self.with_state(instance, "write", arguments, content).await.map(drop)
    }

    async fn open_files(
        &self,
        instance: &InstanceName,
        user: Owner,
        volumes: &[(MountPath, String)],
    ) -> Result<(Session, Vec<MountPath>)> {
        let (volumes, gaps) = self.mountable(instance, volumes, |_, _| false).await?;
        let (image, resources) = (&self.parts_for(instance).await?, Resources::MEDIUM);
        let files = SealedHelper {
            job: "files",
            image,
            user,
            resources,
            volumes: &volumes,
            lifetime: FILES_LIFETIME,
        };
        Ok((self.open_sealed(instance, files).await?, gaps))
    }

    async fn open_tools(
        &self,
        instance: &InstanceName,
        request: ToolsRequest<'_>,
    ) -> Result<Session> {
        self.parts_for(instance).await?;
        anyhow::ensure!(self.registry.has_prepared(request.image), "its image is gone");
        let is_read_only =
            |path: &MountPath, volume: &str| request.is_read_only(instance, path, volume);
        let (volumes, _) = self.mountable(instance, request.volumes, is_read_only).await?;
        let (image, user, resources) = (request.image, request.user, Resources::LARGE);
        let tools = SealedHelper {
            job: "tools",
            image,
            user,
            resources,
            volumes: &volumes,
            lifetime: TOOLS_LIFETIME,
        };
        self.open_sealed(instance, tools).await
    }

    async fn measure(&self, instance: &InstanceName, _: Owner, names: &[String]) -> Result<u64> {
        let (access, folders) = (
            self.access_pod(instance).await?,
            Vec::from_iter(names.iter().map(|it| volume_path(it))),
        );
        let argv = Vec::from_iter(
            [SUPERVISOR, "usage"].into_iter().chain(folders.iter().map(String::as_str)),
        );
        let counted = tokio::time::timeout(
            COUNTING_PATIENCE,
            converse(self.run_in(&access, &argv).await?, nothing()),
        )
        .await??;
        Ok(serde_json::from_slice::<Usage>(&counted)?.used.bytes)
    }

    async fn merge(
        &self,
        instance: &InstanceName,
        request: MergeRequest<'_>,
    ) -> Result<renewal::Report> {
        self.leases.require(instance).await?;
        let (mut draft, name) = (self.on_the_claim(instance, "renew").await?, &request.volume.name);
        let image = match &request.files {
            NewFiles::Image(image) => image.clone(),
            NewFiles::Tar(_) => self.parts_for(instance).await?,
        };
        let mut merge = idler(&image, request.volume.owner, Resources::LARGE);
        pod::mount(&mut merge, (DATA, name), MERGE_DIR, true);
        if matches!(request.files, NewFiles::Tar(_)) {
            draft.add_scratch("new", None);
            pod::mount(&mut merge, ("new", ""), VOLUMES_DIR, true);
        }
        // It runs none of the image's code, and is sealed all the same.
        let sealed = Sealed::new(draft, &self.parts_for(instance).await?, 0);
        let helper = Arc::new(self.start_disposable(sealed.finish_with(merge)).await?);
        if let NewFiles::Tar(tar) = request.files {
            converse(
                self.run_in(&helper, &[SUPERVISOR, "steward", "unpack", VOLUMES_DIR, name]).await?,
                tar,
            )
            .await?;
        }
        let job = format!("{}\n", serde_json::to_string(request.job)?);
        let report =
            converse(self.run_in(&helper, &[SUPERVISOR, "renew"]).await?, all_of(job.as_bytes()))
                .await?;
        serde_json::from_slice(&report).context("the helper was cut short")
    }
}

impl Cluster {
    /// As root, with every volume at its [`volume_path`].
    async fn steward(
        &self,
        instance: &InstanceName,
        command: &[&str],
        more: &[String],
    ) -> Result<Duplex> {
        let argv = [SUPERVISOR, "steward"].into_iter().chain(command.iter().copied());
        let argv = Vec::from_iter(argv.chain(more.iter().map(String::as_str)));
        self.run_in(&self.access_pod(instance).await?, &argv).await
    }

    /// `arguments` gets the folder at which the state volume is. `egress` may have ended since the
    /// snapshot, and another command may remove a helper at any moment, so it can take several attempts.
    async fn with_state(
        &self,
        instance: &Snapshot,
        command: &str,
        arguments: impl Fn(&str) -> Vec<String>,
        input: &[u8],
    ) -> Result<Vec<u8>> {
        if instance.egress().is_some_and(|egress| egress.running) {
            let arguments = arguments(STATE_DIR);
            let argv = Vec::from_iter(
                [SUPERVISOR, "steward", command]
                    .into_iter()
                    .chain(arguments.iter().map(String::as_str)),
            );
            let command = Command { pod: &instance.name.project(), container: EGRESS, argv: &argv };
            let outcome =
                async { converse(self.api.exec(command).await?, all_of(input)).await }.await;
            if outcome.is_ok() || instance.is_one_off() {
                return outcome;
            }
        }
        anyhow::ensure!(!instance.is_one_off(), "its egress has ended, and its state with it");
        let (arguments, mut attempt) =
            (arguments(&volume_path(&VolumeKind::State.of(&instance.name))), 1);
        loop {
            self.access_pod(&instance.name).await?;
            let outcome = async {
                converse(self.steward(&instance.name, &[command], &arguments).await?, all_of(input))
                    .await
            }
            .await;
            if outcome.is_ok() || attempt == STATE_ATTEMPTS {
                return outcome;
            }
            attempt += 1;
        }
    }

    /// The volumes that a helper may mount, and the paths of those with a link on their way.
    async fn mountable(
        &self,
        instance: &InstanceName,
        volumes: &[(MountPath, String)],
        is_read_only: impl Fn(&MountPath, &str) -> bool,
    ) -> Result<(Vec<VolumeMount>, Vec<MountPath>)> {
        let mount = |(path, volume): &(MountPath, String)| VolumeMount {
            read_only: is_read_only(path, volume),
            volume: volume.clone(),
            path: path.clone(),
        };
        let mounts = Vec::from_iter(volumes.iter().map(mount));
        let (ways, mut linked) = (pod::ways(&mounts, []), Vec::<MountPath>::new());
        if !ways.is_empty() {
            let look =
                self.steward(instance, &["linked"], &[serde_json::to_string(&ways)?]).await?;
            linked = serde_json::from_slice(&converse(look, nothing()).await?)?;
        }
        let (gaps, safe): (Vec<_>, Vec<_>) =
            mounts.into_iter().partition(|it| linked.iter().any(|bad| it.path.is_within(bad)));
        Ok((safe, gaps.into_iter().map(|it| it.path).collect()))
    }
}

/// Gives a program its input, and returns its output once it has ended with success.
async fn converse(
    Duplex { mut reader, mut writer }: Duplex,
    mut input: ByteStream,
) -> Result<Vec<u8>> {
    let feed = async {
        let mut is_read = true;
        while let Some(chunk) = input.try_next().await? {
            // The program's own reason arrives on the other side.
            is_read = is_read && writer.write_all(&chunk).await.is_ok();
        }
        // No program waits for the end of whole input, so this ends only one whose input was cut short.
        tokio::time::sleep(Duration::from_millis(200)).await;
        writer.shutdown().await?;
        std::future::pending().await
    };
    let mut output = Vec::new();
    tokio::select! {
        read = reader.read_to_end(&mut output) => read,
        failed = feed => failed,
    }?;
    Ok(output)
}

fn all_of(bytes: &[u8]) -> ByteStream {
    stream::iter([Ok(bytes.to_vec().into())]).boxed()
}

fn nothing() -> ByteStream {
    stream::empty().boxed()
}

fn in_state(folder: &str, file: &str) -> String {
    format!("{folder}{}", file.strip_prefix(STATE_DIR).unwrap_or(file))
}
