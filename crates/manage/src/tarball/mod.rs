//! The tar streams by which files go to the engine and come from it.

mod walk;

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::Path;

use anyhow::Result;
use tar::{EntryType, Header};
use tokio_util::io::ReaderStream;

pub(crate) use self::walk::{BLOCK, Raw, walk};
use crate::owner::Owner;

/// A tar archive being written to a nameless temporary file.
pub(crate) struct Archive(pub(crate) tar::Builder<BufWriter<File>>);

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

impl Owner {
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

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
