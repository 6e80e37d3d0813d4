//! File operations. They work before the release too.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use session_protocol::{
    CHUNK, CallEvent, Entry, Failure, FailureKind, FileOperation, Listed, Match, Receiver, Request,
    Search, Sender, Skipped, Stream, TreeQuery,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Session, decode, malformed, reply};

/// About a million entries.
const MAX_LISTING: usize = 192 << 20;
/// What an entry takes of that beside its paths, at the least.
const ENTRY_BYTES: usize = 64;

/// The results of a search.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Found<T> {
    pub items: Vec<T>,
    /// Whether there may be more: a search stops at 10,000 results, and at a huge line.
    pub truncated: bool,
}

/// What [`Session::watched_tree`] last found.
pub struct KnownTree {
    version: u64,
    /// The entries of each folder that has any, parents first.
    folders: Vec<Vec<Entry>>,
}

impl KnownTree {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.folders.iter().flatten()
    }

    fn new(version: u64, items: Vec<Listed>, earlier: Option<Self>) -> Result<Self> {
        let earlier = earlier.into_iter().flat_map(|it| it.folders);
        let mut earlier: HashMap<_, _> =
            earlier.map(|entries| (folder_of(&entries[0]).to_owned(), entries)).collect();
        let (mut folders, mut being_filled): (Vec<Vec<Entry>>, Option<String>) = Default::default();
        for item in items {
            match (item, folders.last_mut()) {
                (Listed::Unchanged(it), _) => {
                    folders.push(earlier.remove(&it).ok_or_else(malformed)?);
                    being_filled = None;
                }
                (Listed::Entry(it), Some(last))
                    if being_filled.as_deref() == Some(folder_of(&it)) =>
                {
                    last.push(it)
                }
                (Listed::Entry(it), _) => {
                    being_filled = Some(folder_of(&it).to_owned());
                    folders.push(vec![it]);
                }
            }
        }
        Ok(Self { version, folders })
    }

    fn bytes(&self) -> usize {
        let link = |entry: &Entry| entry.link.as_ref().map_or(0, String::len);
        self.entries().map(|entry| ENTRY_BYTES + entry.path.len() + link(entry)).sum()
    }
}

fn folder_of(entry: &Entry) -> &str {
    entry.path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Session {
    /// Follows links.
    pub async fn stat(&self, path: &str) -> Result<Entry> {
        reply(&mut self.file_call(path, FileOperation::Stat)?.1).await
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        Ok(self.collect::<_, ()>(path, FileOperation::List).await?.0)
    }

    /// Everything below `path`, parents first. It does not enter a folder whose mode lacks `u+rx`.
    pub async fn tree(&self, path: &str) -> Result<Vec<Entry>> {
        Ok(self.collect::<_, ()>(path, FileOperation::Tree).await?.0)
    }

    /// The same for a client that asks again: only the folders that differ from `known` travel.
    /// Also returns whether none does. With `trusts_watch`, a tree without events is not walked.
    pub async fn watched_tree(
        &self,
        path: &str,
        known: Option<KnownTree>,
        trusts_watch: bool,
    ) -> Result<(KnownTree, bool)> {
        let query = TreeQuery { known: known.as_ref().map(|it| it.version), trusts_watch };
        let (items, version) = self.collect(path, FileOperation::WatchedTree(query)).await?;
        let tree = match known {
            Some(known) if known.version == version => return Ok((known, true)),
            earlier => KnownTree::new(version, items, earlier)?,
        };
        // It could otherwise grow by a whole listing at each call.
        ensure!(tree.bytes() <= MAX_LISTING, "{path} holds too many files to list");
        Ok((tree, false))
    }

    pub async fn glob(&self, path: &str, pattern: &str) -> Result<Found<Entry>> {
        let operation = FileOperation::Glob { pattern: pattern.into() };
        let (items, truncated) = self.collect(path, operation).await?;
        Ok(Found { items, truncated })
    }

    pub async fn grep(&self, path: &str, search: Search) -> Result<Found<Match>> {
        let (items, truncated) = self.collect(path, FileOperation::Grep(search)).await?;
        Ok(Found { items, truncated })
    }

    pub async fn read(&self, path: &str, into: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        self.download(path, FileOperation::Read, into).await
    }

    /// The file changes only if all of `content` arrives.
    pub async fn write(&self, path: &str, content: impl AsyncRead + Unpin) -> Result<()> {
        self.write_with_mode(path, None, content).await
    }

    pub async fn write_with_mode(
        &self,
        path: &str,
        mode: Option<u32>,
        content: impl AsyncRead + Unpin,
    ) -> Result<()> {
        self.upload(path, FileOperation::Write { mode }, content).await
    }

    /// Returns the number of replacements.
    pub async fn edit(&self, path: &str, old: &str, new: &str, all: bool) -> Result<u64> {
        let operation = FileOperation::Edit { old: old.into(), new: new.into(), all };
        reply(&mut self.file_call(path, operation)?.1).await
    }

    /// Removes each path with all it holds. A missing one is no error.
    pub async fn remove(&self, paths: &[String]) -> Result<()> {
        reply(&mut self.file_call(".", FileOperation::Remove { paths: paths.to_vec() })?.1).await
    }

    /// The same for a path as a user types it, which must exist.
    pub async fn remove_one(&self, path: &str) -> Result<()> {
        let path = Path::new(path);
        let named =
            path.parent().and_then(Path::to_str).zip(path.file_name()).filter(|_| path != "~");
        let (folder, name) = named.context("name what to remove by its last part")?;
        let (folder, name) = (if folder.is_empty() { "." } else { folder }, name.to_string_lossy());
        let missing = Failure::new(FailureKind::NotFound, format!("{}: not found", path.display()));
        ensure!(self.list(folder).await?.iter().any(|entry| entry.path == name), missing);
        let operation = FileOperation::Remove { paths: vec![name.into_owned()] };
        reply(&mut self.file_call(folder, operation)?.1).await
    }

    /// A tar archive of the folder, or of `only` these relative paths without their children.
    pub async fn pack(
        &self,
        path: &str,
        only: Option<Vec<String>>,
        into: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Skipped> {
        self.download(path, FileOperation::Pack { only }, into).await
    }

    pub async fn unpack(&self, path: &str, archive: impl AsyncRead + Unpin) -> Result<Skipped> {
        self.upload(path, FileOperation::Unpack, archive).await
    }

    fn file_call(&self, path: &str, operation: FileOperation) -> Result<(Sender, Receiver)> {
        Ok(self.client.call(&Request::File { path: path.into(), operation })?)
    }

    async fn download<T: DeserializeOwned>(
        &self,
        path: &str,
        operation: FileOperation,
        into: &mut (impl AsyncWrite + Unpin),
    ) -> Result<T> {
        let (_, mut receiver) = self.file_call(path, operation)?;
        loop {
            match receiver.next().await? {
                CallEvent::Data(_, data) => into.write_all(&data).await?,
                CallEvent::End(reply) => {
                    let reply = decode(&reply)?;
                    into.flush().await?;
                    return Ok(reply);
                }
            }
        }
    }

    async fn upload<T: DeserializeOwned>(
        &self,
        path: &str,
        operation: FileOperation,
        mut content: impl AsyncRead + Unpin,
    ) -> Result<T> {
        let (sender, mut receiver) = self.file_call(path, operation)?;
        let send = async {
            let mut chunk = Vec::with_capacity(CHUNK);
            while content.read_buf(&mut chunk).await? > 0 {
                if sender.send(Stream::Stdin, &chunk).await.is_err() {
                    // The reply says why.
                    return Ok(());
                }
                chunk.clear();
            }
            sender.end_input();
            Ok::<_, std::io::Error>(())
        };
        tokio::select! {
            reply = reply(&mut receiver) => reply,
            Err(error) = send => Err(error).context("cannot read the input"),
        }
    }

    async fn collect<Item: DeserializeOwned, T: DeserializeOwned>(
        &self,
        path: &str,
        operation: FileOperation,
    ) -> Result<(Vec<Item>, T)> {
        let (_, mut receiver) = self.file_call(path, operation)?;
        let (mut items, mut pending, mut total) = (Vec::new(), Vec::new(), 0);
        loop {
            let data = match receiver.next().await? {
                CallEvent::Data(_, data) => data,
                CallEvent::End(reply) => return Ok((items, decode(&reply)?)),
            };
            total += data.len();
            ensure!(total <= MAX_LISTING, "{path} holds too many files to list");
            let Some(last) = data.iter().rposition(|byte| *byte == b'\n') else {
                pending.extend_from_slice(&data);
                continue;
            };
            pending.extend_from_slice(&data[..last]);
            for item in serde_json::Deserializer::from_slice(&pending).into_iter() {
                items.push(item.map_err(|_| malformed())?);
            }
            pending = data[last..].to_vec();
        }
    }
}
