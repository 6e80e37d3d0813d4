//! An instance's data and state, whether or not it runs.

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use model::Owner;
use model::plan::{PlannedVolume, VolumeKind};
use model::spec::{InstanceName, MountPath};
use session::Session;
use wire::layout::WORKSPACE_DIR;

use crate::{ByteStream, Lent, Snapshot, VolumeInfo};

/// In the tar streams of [`Volumes`], each volume is a folder in this one.
pub const VOLUMES_DIR: &str = "/volumes";
/// Where a [merge](Volumes::merge) has the volume. No image has a say in what lies there.
pub const MERGE_DIR: &str = "/.paddock/volume";

#[async_trait]
pub trait Volumes: Send + Sync {
    /// One that exists stays as it is. One of that name which is not the instance's is an error.
    async fn create_volume(&self, instance: &InstanceName, volume: &VolumeInfo) -> Result<()>;

    async fn remove_volumes(&self, instance: &InstanceName, names: &[String]) -> Result<()>;

    /// The volumes as a tar stream. Nothing is read until the stream is polled.
    async fn read_volumes(
        &self,
        instance: &InstanceName,
        names: &[String],
    ) -> Result<Lent<ByteStream>>;

    /// Unpacks a tar stream into volumes that exist, with the owners that it names.
    async fn write_volumes(
        &self,
        instance: &InstanceName,
        names: &[String],
        tar: ByteStream,
    ) -> Result<()>;

    /// Files in the state volume, which must exist, by the paths that `egress` has them at.
    async fn read_state(&self, instance: &Snapshot, files: &[&str])
    -> Result<Vec<Option<Vec<u8>>>>;

    async fn write_state(&self, instance: &Snapshot, file: &str, content: &[u8]) -> Result<()>;

    /// An unreleased supervisor on the volumes at these paths, with none of the app's code. It also
    /// gives the paths that it left out, since an app has put a link on the way to them.
    async fn open_files(
        &self,
        instance: &InstanceName,
        user: Owner,
        volumes: &[(MountPath, String)],
    ) -> Result<(Session, Vec<MountPath>)>;

    /// The same on a prepared image, so that a release with no command lets its git run. It has no
    /// network.
    async fn open_tools(
        &self,
        instance: &InstanceName,
        request: ToolsRequest<'_>,
    ) -> Result<Session>;

    /// The bytes that `user` can find in these volumes. It fails if counting takes long.
    async fn measure(&self, instance: &InstanceName, user: Owner, names: &[String]) -> Result<u64>;

    /// Has the supervisor carry out the job as the volume's owner.
    async fn merge(
        &self,
        instance: &InstanceName,
        request: MergeRequest<'_>,
    ) -> Result<renewal::Report>;
}

pub struct ToolsRequest<'a> {
    pub image: &'a str,
    pub user: Owner,
    pub volumes: &'a [(MountPath, String)],
    pub read_only: bool,
    pub runtime: Option<&'a model::spec::RuntimeName>,
}

pub struct MergeRequest<'a> {
    pub volume: &'a PlannedVolume,
    /// Where the app has the volume.
    pub path: &'a MountPath,
    pub files: NewFiles,
    pub job: &'a renewal::Job,
}

pub enum NewFiles {
    /// Those that a prepared image has at the volume's path.
    Image(String),
    /// As for [`Volumes::write_volumes`].
    Tar(ByteStream),
}

impl ToolsRequest<'_> {
    /// The app may have a stack's volume read-only, and git runs what the app's settings name.
    pub fn is_read_only(&self, instance: &InstanceName, path: &MountPath, volume: &str) -> bool {
        let is_named = volume.starts_with(&VolumeKind::Named.one_of(instance, ""));
        self.read_only || is_named && !Path::new(WORKSPACE_DIR).starts_with(path.as_str())
    }
}

pub fn volume_path(volume: &str) -> String {
    format!("{VOLUMES_DIR}/{volume}")
}
