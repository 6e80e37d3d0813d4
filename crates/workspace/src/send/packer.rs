//! The archive in which the host's changes go in. Every file's content passes the guard here.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use io_tee::TeeReader;
use session_protocol::archive::{append_symlink, append_time};
use sha2::Sha256;
use tar::{EntryType, Header};

use crate::changes::Changes;
use crate::git;
use crate::guard::Guard;
use crate::guard::withheld::FileVerdict;
use crate::scan::HostScan;
use crate::tree::baseline::Content;
use crate::tree::folder::HostFolder;
use crate::tree::listing::{Node, NodeKind, is_in_git};

const SECOND: i64 = 1_000_000_000;

/// What was put in the archive.
pub(crate) struct Sent {
    pub(crate) path: String,
    pub(crate) content: Content,
    /// The size and the modification time that a file has in the sandbox until it is changed.
    marks: (u64, i64),
}

/// A file as the sandbox may see it.
pub(crate) enum Opened {
    Plain(File, u64),
    Masked(Vec<u8>),
    Withheld(&'static str),
}

/// Reads the host's files through the guard.
pub(crate) struct Packer {
    pub(crate) scan: HostScan,
    pub(crate) guard: Guard,
}

impl Packer {
    /// `paths` has the time that each file gets in the sandbox.
    pub(crate) fn pack(
        &self,
        paths: &BTreeMap<String, i64>,
        folder: &HostFolder,
        out: impl Write,
        notes: &mut Changes,
    ) -> Result<Vec<Sent>> {
        let mut archive = tar::Builder::new(out);
        let mut sent = Vec::new();
        for (path, &modified) in paths {
            let Some(node) = self.scan.listing.get(path) else { continue };
            let (mut header, modified) = (Header::new_gnu(), modified.max(0));
            header.set_mtime((modified / SECOND) as u64);
            header.set_size(0);
            let (content, size) = match &node.kind {
                NodeKind::Folder => {
                    header.set_entry_type(EntryType::Directory);
                    header.set_mode(node.mode & 0o777 | 0o700);
                    header.set_mtime(self.scan.listed_at.duration_since(UNIX_EPOCH)?.as_secs());
                    archive.append_data(&mut header, path, io::empty())?;
                    (Content::Folder, 0)
                }
                NodeKind::Link(target) => {
                    header.set_entry_type(EntryType::Symlink);
                    header.set_mode(0o777);
                    append_symlink(&mut archive, header, path.as_ref(), target.as_ref())?;
                    (Content::Link(target.clone()), 0)
                }
                _ => {
                    let opened = self.open(folder, path);
                    if matches!(opened, Ok(Opened::Masked(_))) && !is_in_git(path) {
                        notes.mask(path);
                    }
                    let (file, size) = match opened.and_then(Opened::into_reader) {
                        Ok(readable) => readable,
                        Err(error) => {
                            notes.skip(path, format!("not copied in: {error}"));
                            continue;
                        }
                    };
                    header.set_mode(node.mode & 0o777 | 0o400);
                    header.set_size(size);
                    let (mut file, mut hash) = (file.take(size), Sha256::default());
                    let hashed = TeeReader::new(&mut file, &mut hash);
                    append_time(&mut archive, &header, (modified % SECOND) as u32)
                        .and_then(|()| archive.append_data(&mut header, path, hashed))
                        .with_context(|| format!("cannot send {path}"))?;
                    ensure!(file.limit() == 0, "{path} shrank while it was read");
                    (Content::of_hash(hash, node.mode), size)
                }
            };
            sent.push(Sent { path: path.clone(), content, marks: (size, modified) });
        }
        archive.into_inner()?.flush()?;
        Ok(sent)
    }

    pub(crate) fn open(&self, folder: &HostFolder, path: &str) -> io::Result<Opened> {
        let (file, metadata) = self.scan.open(folder, path)?;
        let opened = match self.guard.judge(path, &file)? {
            FileVerdict::Pass => Opened::Plain(file, metadata.len()),
            FileVerdict::Masked(text) => Opened::Masked(text),
            FileVerdict::Withhold(why) => return Ok(Opened::Withheld(why)),
        };
        if !self.scan.is_grafted_config(path) {
            return Ok(opened);
        }
        let mut text = Vec::new();
        opened.into_reader()?.0.read_to_end(&mut text)?;
        Ok(Opened::Masked(git::without_worktree_settings(&text)))
    }
}

impl Opened {
    pub(crate) fn content(self, mode: u32) -> io::Result<Content> {
        Content::of_file(self.into_reader()?.0, mode)
    }

    /// The content and its size.
    fn into_reader(self) -> io::Result<(Box<dyn Read>, u64)> {
        match self {
            Self::Plain(file, size) => Ok((Box::new(file.take(size)), size)),
            Self::Masked(text) => {
                let size = text.len() as u64;
                Ok((Box::new(io::Cursor::new(text)), size))
            }
            Self::Withheld(why) => Err(io::Error::other(format!("it {why}"))),
        }
    }
}

impl Sent {
    /// Whether the sandbox's `node` is still as it was sent.
    pub(crate) fn is(&self, node: &Node) -> bool {
        let (size, modified) = self.marks;
        match (&node.kind, &self.content) {
            (NodeKind::Link(found), Content::Link(target)) => found == target,
            (NodeKind::Folder, Content::Folder) => true,
            // A supervisor or a disk may keep whole seconds only.
            (_, Content::File { .. }) => {
                node.stamp.0 == size
                    && [modified, modified / SECOND * SECOND].contains(&node.stamp.1)
            }
            _ => false,
        }
    }
}
