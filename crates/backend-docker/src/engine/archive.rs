//! Files in and out of a container that need not be running, as tar archives.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use bollard::query_parameters::{
    ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use layer::PathKind;
use tarball::{self, TarEntry};

use super::errors::{found, has_status};
use super::{Engine, TIMEOUT};

const MAX_FILE_BYTES: u64 = 256 << 20;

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
        let chunks = chunks.map_err(io::Error::other).boxed();
        stream::try_unfold(chunks, async |mut chunks| {
            let stalled = |_| io::Error::new(ErrorKind::TimedOut, "the engine stopped sending");
            let chunk =
                tokio::time::timeout(TIMEOUT, chunks.try_next()).await.map_err(stalled)??;
            Ok(chunk.map(|chunk| (chunk, chunks)))
        })
        .fuse()
        .boxed()
    }

    /// Visits the entries of that stream, once all of it has arrived.
    pub(crate) async fn walk(
        &self,
        container: &str,
        path: &str,
        mut visit: impl FnMut(TarEntry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let file = self.save(container, path, u64::MAX).await?.context("it is too large")?;
        tarball::walk(BufReader::new(file), |entry, content| visit(entry, content).map(|()| true))
    }

    /// That stream in a nameless file, or `None` if it is longer than `most` bytes.
    pub(crate) async fn save(
        &self,
        container: &str,
        path: &str,
        most: u64,
    ) -> Result<Option<File>> {
        let (mut file, mut length) = (tempfile::tempfile()?, 0);
        let mut chunks = self.download(container, path);
        while let Some(chunk) =
            chunks.try_next().await.with_context(|| format!("cannot read {path}"))?
        {
            length += chunk.len() as u64;
            if length > most {
                return Ok(None);
            }
            file.write_all(&chunk)?;
        }
        file.rewind()?;
        Ok(Some(file))
    }

    /// The content of a regular file, if there is one at `path`.
    pub(crate) async fn read_file(&self, container: &str, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(PathKind::File { size }) = self.stat(container, path).await? else {
            return Ok(None);
        };
        ensure!(size <= MAX_FILE_BYTES, "{path} is larger than 256 MiB");
        let mut content = Vec::new();
        let read = |_, file: &mut dyn Read| Ok(file.read_to_end(&mut content).map(drop)?);
        match self.walk(container, path, read).await {
            // A running container may delete the file between the two requests.
            Err(error) if is_missing_in_container(&error) => Ok(None),
            outcome => outcome.map(|()| Some(content)),
        }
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

/// Only the engine's answer counts: a folder that is missing on the host says nothing of the file.
fn is_missing_in_container(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref().and_then(io::Error::get_ref);
    cause.and_then(|cause| cause.downcast_ref()).is_some_and(|cause| has_status(cause, 404))
}
