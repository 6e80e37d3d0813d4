//! Content that is named by its digest.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub(crate) const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    /// In an index.
    #[serde(default, skip_serializing)]
    pub(crate) platform: Value,
}

/// Content at hand.
pub struct Blob {
    pub descriptor: Descriptor,
    pub file: File,
}

impl Blob {
    /// A layer with this tar stream, and the stream's own digest.
    pub fn layer(mut tar: impl Read) -> Result<(Self, String)> {
        let packed = GzEncoder::new(BufWriter::new(tempfile::tempfile()?), Compression::fast());
        let (mut packed, mut hash) = (packed, Sha256::new());
        io::copy(&mut io_tee::TeeReader::new(&mut tar, &mut hash), &mut packed)?;
        let blob = Self::of(packed.finish()?.into_inner()?, format!("{LAYER}+gzip"))?;
        Ok((blob, format!("sha256:{:x}", hash.finalize())))
    }

    pub(crate) fn of(mut file: File, media_type: String) -> Result<Self> {
        let mut hash = Sha256::new();
        file.rewind()?;
        let (size, digest) =
            (io::copy(&mut file, &mut hash)?, format!("sha256:{:x}", hash.finalize()));
        Ok(Self {
            descriptor: Descriptor { media_type, digest, size, platform: Value::Null },
            file,
        })
    }
}

pub(crate) fn digest_of(content: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(content))
}
