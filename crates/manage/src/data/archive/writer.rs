//! Writes an archive.

use std::io::{Read, Write};
use std::mem::ManuallyDrop;

use anyhow::Result;
use io_tee::TeeWriter;
use model::Owner;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use super::{BLOCK, CHECKSUM, CHECKSUM_BYTES, EntrySink, MANIFEST, Manifest, VolumeEntry};

pub(crate) struct ArchiveWriter<W> {
    output: W,
    hash: Sha256,
}

impl<W: Write> ArchiveWriter<W> {
    pub(crate) fn new(output: W, manifest: &Manifest) -> Result<Self> {
        let (mut writer, json) =
            (Self { output, hash: Sha256::new() }, serde_json::to_vec_pretty(manifest)?);
        writer.hashed().0.append(&header(MANIFEST, json.len() as u64)?, json.as_slice())?;
        Ok(writer)
    }

    pub(crate) fn add(&mut self, entry: &VolumeEntry, content: impl Read) -> Result<()> {
        self.hashed().add(entry, content)
    }

    /// An archive that was not finished has no checksum, so it is never taken for whole.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.hashed().0.get_mut().write_all(header(CHECKSUM, CHECKSUM_BYTES)?.as_bytes())?;
        let mut block = format!("{:x}\n", self.hash.finalize()).into_bytes();
        block.resize(BLOCK as usize, 0);
        self.output.write_all(&block)?;
        EntrySink::new(self.output).finish()
    }

    /// Dropping a sink would end the archive.
    fn hashed(&mut self) -> ManuallyDrop<EntrySink<impl Write>> {
        ManuallyDrop::new(EntrySink::new(TeeWriter::new(&mut self.output, &mut self.hash)))
    }
}

fn header(name: &str, size: u64) -> Result<Header> {
    let mut header = tarball::header(Owner::ROOT, EntryType::Regular, 0o644);
    header.set_path(name)?;
    header.set_size(size);
    header.set_cksum();
    Ok(header)
}
