//! The files of volumes, as entries named `volumes/NAME/PATH`.
//!
//! Every entry is taken apart and written anew. So nothing that was not checked here, such as an
//! extended header, can reach the back end.

use std::io::{Read, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use session_protocol::archive::append_symlink;
use tar::{Builder, EntryType, Header};
use tarball::{TarEntry, walk};

const ROOT: &str = "volumes";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct VolumeEntry {
    pub(crate) volume: String,
    /// Empty for the volume's own folder.
    pub(crate) path: PathBuf,
    pub(crate) kind: EntryType,
    pub(crate) size: u64,
    /// Where a symbolic link points, or the `path` of a hard link's other name.
    pub(super) link: PathBuf,
    pub(super) mode: u32,
    pub(super) owner: (u32, u32),
    pub(super) modified: u64,
}

/// Writes entries as a plain tar stream.
pub(crate) struct EntrySink<W: Write>(pub(super) Builder<W>);

/// Visits a plain tar stream of the folder of volumes, as a back end sends it.
pub(crate) fn for_each_entry(
    input: impl Read,
    mut visit: impl FnMut(VolumeEntry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    walk(input, |raw, content| {
        if raw.path != Path::new(ROOT) {
            visit(VolumeEntry::of(raw)?, content)?;
        }
        Ok(true)
    })
}

impl<W: Write> EntrySink<W> {
    pub(crate) fn new(output: W) -> Self {
        Self(Builder::new(output))
    }

    pub(crate) fn add(&mut self, entry: &VolumeEntry, content: impl Read) -> Result<()> {
        let folder = Path::new(ROOT).join(&entry.volume);
        let path = folder.join(&entry.path);
        let mut header = Header::new_gnu();
        header.set_entry_type(entry.kind);
        header.set_mode(entry.mode);
        header.set_uid(entry.owner.0.into());
        header.set_gid(entry.owner.1.into());
        header.set_mtime(entry.modified);
        header.set_size(entry.size);
        match entry.kind {
            EntryType::Link => self.0.append_link(&mut header, path, folder.join(&entry.link))?,
            EntryType::Symlink => append_symlink(&mut self.0, header, &path, &entry.link)?,
            _ => {
                let mut content = content.take(entry.size);
                self.0.append_data(&mut header, &path, &mut content)?;
                ensure!(content.limit() == 0, "the data ends in the middle of {}", path.display());
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        Ok(self.0.into_inner()?.flush()?)
    }
}

impl VolumeEntry {
    pub(super) fn of(entry: TarEntry) -> Result<Self> {
        let TarEntry { path: name, mut link, kind, size, mode, owner, modified } = entry;
        let (volume, path) = split(&name)?;
        if kind == EntryType::Link {
            let (other, within) = split(&link)?;
            ensure!(other == volume, "{} is a hard link out of its volume", name.display());
            link = within;
        }
        let size = if kind == EntryType::Regular { size } else { 0 };
        Ok(VolumeEntry { volume, path, kind, size, link, mode, owner, modified })
    }
}

fn split(name: &Path) -> Result<(String, PathBuf)> {
    let mut parts = name.components();
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
    let (true, Some(root), Some(volume)) = (is_plain, parts.next(), parts.next()) else {
        bail!("{} is not in a volume", name.display());
    };
    ensure!(root.as_os_str() == ROOT, "{} is not in a volume", name.display());
    let volume = volume.as_os_str().to_str().context("a volume's name is not text")?;
    Ok((volume.to_owned(), parts.collect()))
}
