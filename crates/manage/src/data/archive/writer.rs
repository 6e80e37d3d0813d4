//! Writes an archive.

use io_tee::TeeWriter;
use std::io::{Read, Write, self};

use anyhow::Result;
use model::Owner;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use super::{BLOCK, CHECKSUM, CHECKSUM_BYTES, VolumeEntry, MANIFEST, Manifest, EntrySink};

pub(crate) struct ArchiveWriter<W: Write>(EntrySink<TeeWriter<W, Sha256>>);

impl<W: Write> ArchiveWriter<W> {
    pub(crate) fn new(output: W, manifest: &Manifest) -> Result<Self> {
        let mut sink = EntrySink::new(TeeWriter::new(output, Sha256::new()));
        let json = serde_json::to_vec_pretty(manifest)?;
        sink.0.append(&header(MANIFEST, json.len() as u64)?, json.as_slice())?;
        Ok(Self(sink))
    }

    pub(crate) fn add(&mut self, entry: &VolumeEntry, content: impl Read) -> Result<()> {
        self.0.add(entry, content)
    }

    /// An archive that was not finished has no checksum, so it is never taken for whole.
    pub(crate) fn finish(mut self) -> Result<()> {
        let output = self.0.0.get_mut();
        output.write_all(header(CHECKSUM, CHECKSUM_BYTES)?.as_bytes())?;
        let mut block = format!("{:x}\n", output.borrow_right().clone().finalize()).into_bytes();
        block.resize(BLOCK as usize, 0);
        output.write_all(&block)?;
        self.0.finish()
    }
}

fn header(name: &str, size: u64) -> Result<Header> {
    let mut header = tarball::header(Owner::ROOT, EntryType::Regular, 0o644);
    header.set_path(name)?;
    header.set_size(size);
    header.set_cksum();
    Ok(header)
}


