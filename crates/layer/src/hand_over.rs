//! Copies parts of an image into our layer, under the ownership of the app's user.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use model::Owner;
use model::spec::MountPath;
use session_protocol::archive::append_symlink;
use tar::EntryType;
use tarball::{Archive, TarEntry};

use crate::reader::ImageReader;
use crate::reader::PathKind;
use crate::settings::VolumeStart;

/// The engine puts these into every container.
const OF_THE_ENGINE: [&str; 4] = ["dev", "proc", "sys", ".dockerenv"];
const MAX_CLOSED: usize = 64;
const MAX_CLOSED_BYTES: u64 = 256 << 20;

pub(crate) struct HandOver<'a, 'b> {
    pub(crate) image: &'a mut ImageReader<'b>,
    pub(crate) layer: &'a mut Archive,
    pub(crate) owner: Owner,
}

impl HandOver<'_, '_> {
    pub(crate) async fn everything(&mut self) -> Result<()> {
        self.copy(Path::new("/")).await.map(drop)
    }

    /// What only root could read or run, as far as it is small. It stays read-only.
    pub(crate) async fn closed(&mut self, paths: impl Iterator<Item = MountPath>) -> Result<()> {
        let mut room = MAX_CLOSED_BYTES;
        for path in paths.take(MAX_CLOSED) {
            if let Some(bytes) = self.image.fetch(&path, room).await? {
                room -= bytes;
                self.copy(Path::new(path.as_str())).await?;
            }
        }
        Ok(())
    }

    /// Lets the app walk down to a mount.
    pub(crate) async fn way_to(&mut self, path: &MountPath) -> Result<()> {
        let parents: Vec<&Path> = Path::new(path.as_str()).ancestors().skip(1).collect();
        for parent in parents.into_iter().rev().skip(1) {
            if !self.open(parent).await? {
                bail!("nothing can be mounted at {path}, since {} is a file", parent.display())
            }
        }
        Ok(())
    }

    /// Lets the app enter a folder, as it could not a `/root` of mode 700. Returns whether it is one.
    pub(crate) async fn open(&mut self, folder: &Path) -> Result<bool> {
        match self.image.stat(folder).await? {
            Some(PathKind::Folder { mode }) if mode & 0o001 != 0 => {}
            Some(PathKind::Folder { .. }) | None => self.layer.folder(folder, self.owner, 0o755)?,
            Some(_) => return Ok(false),
        }
        Ok(true)
    }

    /// Returns whether the folder holds anything.
    pub(crate) async fn volume(&mut self, path: &MountPath, start: VolumeStart) -> Result<bool> {
        let path = Path::new(path.as_str());
        let (mut mode, mut entries) = (0o755, 0);
        match self.image.stat(path).await? {
            None => {}
            // A file entry makes the engine delete the folder, which the entry below then makes anew.
            Some(PathKind::Folder { .. }) if start.empty => {
                self.layer.file(path, self.owner, 0o600, b"")?
            }
            Some(PathKind::Folder { mode: own }) => {
                entries = self.copy(path).await?;
                mode = own | 0o700;
            }
            Some(_) => {
                let path = path.display();
                bail!("{path} is a file in the image, and only a folder can be writable")
            }
        }
        self.layer.folder(path, self.owner, if start.shared { 0o777 } else { mode })?;
        Ok(entries > 1)
    }

    /// Returns how many entries it copied, the folder's own among them.
    async fn copy(&mut self, path: &Path) -> Result<usize> {
        let mut entries = 0;
        let in_layer = |name: &Path| -> PathBuf {
            let parts = path.parent().unwrap_or(path).components().chain(name.components());
            parts.filter(|part| matches!(part, Component::Normal(_))).collect()
        };
        let copy = |entry: TarEntry, content: &mut dyn Read| {
            let (archive, name) = (&mut self.layer.0, in_layer(&entry.path));
            if name.as_os_str().is_empty() || OF_THE_ENGINE.iter().any(|it| name.starts_with(it)) {
                return Ok(());
            }
            entries += 1;
            let mut header = tarball::header(self.owner, entry.kind, entry.mode & 0o777);
            header.set_mtime(entry.modified);
            match entry.kind {
                EntryType::Symlink => append_symlink(archive, header, &name, &entry.link)?,
                EntryType::Link => archive.append_link(&mut header, name, in_layer(&entry.link))?,
                EntryType::Regular | EntryType::Directory => {
                    header.set_size(entry.size);
                    archive.append_data(&mut header, name, content)?;
                }
                _ => {}
            }
            Ok(())
        };
        self.image.walk(path, copy).await?;
        Ok(entries)
    }
}
