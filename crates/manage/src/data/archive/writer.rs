//! Writes an archive.

use std::io::{Read, Write, self};

use anyhow::Result;
use model::Owner;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use super::{BLOCK, CHECKSUM, CHECKSUM_BYTES, Entry, MANIFEST, Manifest, Sink};

pub(crate) struct Writer<W: Write>(Sink<Hashing<W>>);

impl<W: Write> Writer<W> {
    pub(crate) fn new(output: W, manifest: &Manifest) -> Result<Self> {
        let mut sink = Sink::new(Hashing { output, hash: Sha256::new() });
        let json = serde_json::to_vec_pretty(manifest)?;
        sink.0.append(&header(MANIFEST, json.len() as u64)?, json.as_slice())?;
        Ok(Self(sink))
    }

    pub(crate) fn add(&mut self, entry: &Entry, content: impl Read) -> Result<()> {
        self.0.add(entry, content)
    }

    /// An archive that was not finished has no checksum, so it is never taken for whole.
    pub(crate) fn finish(mut self) -> Result<()> {
        let output = self.0.0.get_mut();
        output.write_all(header(CHECKSUM, CHECKSUM_BYTES)?.as_bytes())?;
        let mut block = format!("{:x}\n", output.hash.clone().finalize()).into_bytes();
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

struct Hashing<W> {
    output: W,
    hash: Sha256,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.output.write(bytes)?;
        self.hash.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
