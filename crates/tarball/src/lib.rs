//! The tar streams by which files go to a back end and come from it.

mod walk;

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::Path;

use anyhow::Result;
use model::Owner;
use tar::{EntryType, Header};
use tokio_util::io::ReaderStream;

pub use self::walk::{BLOCK, TarEntry, walk};

/// A tar archive being written to a nameless temporary file.
pub struct Archive(pub tar::Builder<BufWriter<File>>);

impl Archive {
    pub fn new() -> Result<Self> {
        Ok(Self(tar::Builder::new(BufWriter::new(tempfile::tempfile()?))))
    }

    pub fn folder(&mut self, path: impl AsRef<Path>, owner: Owner, mode: u32) -> Result<()> {
        let mut header = header(owner, EntryType::Directory, mode);
        Ok(self.0.append_data(&mut header, relative(path.as_ref()), io::empty())?)
    }

    pub fn file(
        &mut self,
        path: impl AsRef<Path>,
        owner: Owner,
        mode: u32,
        content: &[u8],
    ) -> Result<()> {
        let mut header = header(owner, EntryType::Regular, mode);
        header.set_size(content.len() as u64);
        Ok(self.0.append_data(&mut header, relative(path.as_ref()), content)?)
    }

    pub fn into_file(self) -> Result<File> {
        let mut file = self.0.into_inner()?.into_inner()?;
        file.rewind()?;
        Ok(file)
    }

    pub fn into_stream(self) -> Result<ReaderStream<tokio::fs::File>> {
        Ok(ReaderStream::with_capacity(self.into_file()?.into(), 1 << 18))
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

pub fn header(owner: Owner, kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner.uid.into());
    header.set_gid(owner.gid.into());
    header.set_size(0);
    header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    header
}
