//! The archive that `docker save` writes.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::tree::unpacked;
use crate::{Blob, Tree};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

/// The text of its one image's configuration, and its layers.
pub fn read_saved(archive: File) -> Result<(Vec<u8>, Vec<Blob>)> {
    let mut files = Tree::default();
    files.add_tar(archive)?;
    // A layer that occurs twice is a link to the first.
    let open = |name: &Path| {
        let node = files.get(&files.resolve(name)?).context("the engine left a file out")?;
        anyhow::Ok(BufReader::new(files.content(node)))
    };
    let [image]: [SavedImage; 1] = serde_json::from_reader(open(Path::new("manifest.json"))?)?;
    let mut config = Vec::new();
    open(&image.config)?.read_to_end(&mut config)?;
    let layers = image.layers.iter().map(|name| Ok(Blob::layer(unpacked(open(name)?)?)?.0));
    Ok((config, layers.collect::<Result<_>>()?))
}
