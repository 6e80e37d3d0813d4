//! Files in and out of a container that need not be running, as tar archives.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};
use tokio_util::io::ReaderStream;

use super::{Engine, found};

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PathKind {
    Folder {
        mode: u32,
    },
    /// `target` is absolute and holds no further link.
    Link {
        target: String,
    },
    File {
        size: u64,
    },
}

/// A tar archive being written to a nameless temporary file.
pub(crate) struct Archive(pub(crate) tar::Builder<BufWriter<File>>);

impl Engine {
    /// What is at `path`, without following a link at its end.
    pub(crate) async fn stat(&self, container: &str, path: &str) -> Result<Option<PathKind>> {
        // These are the bits of Go's `FileMode`.
        const FOLDER: u32 = 1 << 31;
        const LINK: u32 = 1 << 27;
        let options = ContainerArchiveInfoOptions { path: path.to_owned() };
        let stat = found(self.docker.get_container_archive_info(container, Some(options)).await);
        Ok(stat.with_context(|| format!("cannot look at {path}"))?.map(|stat| {
            match stat.file_mode & (FOLDER | LINK) {
                0 => PathKind::File { size: stat.size.unsigned_abs() },
                FOLDER => PathKind::Folder { mode: stat.file_mode & 0o777 },
                _ => PathKind::Link { target: stat.link_target },
            }
        }))
    }

    /// `path` as a tar stream whose entries start with its last component.
    pub(crate) fn download(
        &self,
        container: &str,
        path: &str,
    ) -> BoxStream<'static, io::Result<Bytes>> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let chunks = self.docker.download_from_container(container, Some(options));
        chunks.map_err(io::Error::other).boxed()
    }

    /// The same, kept in a nameless temporary file.
    pub(crate) async fn download_archive(
        &self,
        container: &str,
        path: &str,
    ) -> Result<tar::Archive<File>> {
        let mut file = tempfile::tempfile()?;
        let mut chunks = self.download(container, path);
        while let Some(chunk) =
            chunks.try_next().await.with_context(|| format!("cannot read {path}"))?
        {
            file.write_all(&chunk)?;
        }
        file.rewind()?;
        Ok(tar::Archive::new(file))
    }

    /// The content of a regular file, if there is one at `path`.
    pub(crate) async fn read_file(&self, container: &str, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(PathKind::File { size }) = self.stat(container, path).await? else {
            return Ok(None);
        };
        ensure!(size <= MAX_FILE_BYTES, "{path} is larger than 256 MiB");
        let mut content = Vec::new();
        if let Some(entry) = self.download_archive(container, path).await?.entries()?.next() {
            entry?.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
        }
        Ok(Some(content))
    }

    /// Unpacks a tar stream into the folder at `path`, with the owners that it names.
    pub(crate) async fn upload(
        &self,
        container: &str,
        path: &str,
        tar: impl futures_util::Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let options = UploadToContainerOptions { path: path.to_owned(), ..Default::default() };
        let body = bollard::body_try_stream(tar);
        let uploaded = self.bulk().upload_to_container(container, Some(options), body).await;
        uploaded.with_context(|| format!("cannot write into {container}"))
    }
}

impl Owner {
    pub(crate) const ROOT: Self = Self { uid: 0, gid: 0 };
    pub(crate) const PADDOCK: Self =
        Self { uid: wire::layout::PADDOCK_UID, gid: wire::layout::PADDOCK_UID };

    pub(crate) fn header(self, kind: EntryType, mode: u32) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(self.uid.into());
        header.set_gid(self.gid.into());
        header.set_size(0);
        header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        header
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.uid, self.gid)
    }
}

impl std::str::FromStr for Owner {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (uid, gid) = text.split_once(':').context("expected UID:GID")?;
        Ok(Self { uid: uid.parse()?, gid: gid.parse()? })
    }
}

impl Archive {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(tar::Builder::new(BufWriter::new(tempfile::tempfile()?))))
    }

    pub(crate) fn folder(&mut self, path: impl AsRef<Path>, owner: Owner, mode: u32) -> Result<()> {
        let mut header = owner.header(EntryType::Directory, mode);
        Ok(self.0.append_data(&mut header, relative(path.as_ref()), io::empty())?)
    }

    pub(crate) fn file(
        &mut self,
        path: impl AsRef<Path>,
        owner: Owner,
        mode: u32,
        content: &[u8],
    ) -> Result<()> {
        let mut header = owner.header(EntryType::Regular, mode);
        header.set_size(content.len() as u64);
        Ok(self.0.append_data(&mut header, relative(path.as_ref()), content)?)
    }

    pub(crate) fn into_file(self) -> Result<File> {
        let mut file = self.0.into_inner()?.into_inner()?;
        file.rewind()?;
        Ok(file)
    }

    pub(crate) fn into_stream(self) -> Result<ReaderStream<tokio::fs::File>> {
        Ok(ReaderStream::with_capacity(self.into_file()?.into(), 1 << 18))
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
