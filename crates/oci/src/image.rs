//! An image's manifest and configuration.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Repository;
use crate::blob::{Blob, CONFIG, Descriptor, LAYER, MANIFEST, digest_of};

const MAX_CONFIG_BYTES: u64 = 8 << 20;

/// For Linux on this machine's kind of processor.
#[derive(Debug, Clone)]
pub struct Image {
    /// Of its manifest.
    pub digest: String,
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
    pub annotations: BTreeMap<String, String>,
}

/// An index has only the `manifests`.
#[derive(Deserialize)]
struct Manifest {
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
    #[serde(default)]
    manifests: Vec<Descriptor>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl Image {
    /// This machine's, by the name that images and nodes use.
    pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

    /// `None` if the repository has no such tag or digest.
    pub async fn find(repository: &Repository, version: &str) -> Result<Option<Self>> {
        let Some(mut text) = repository.manifest(version).await? else { return Ok(None) };
        let parse = |text: &[u8]| serde_json::from_slice(text).context("its manifest is damaged");
        let mut manifest: Manifest = parse(&text)?;
        if !manifest.manifests.is_empty() {
            let ours = manifest.manifests.iter().find(|it| is_for_us(&it.platform));
            let ours =
                ours.filter(|it| crate::reference::is_digest(&it.digest)).context(not_for_us())?;
            text = repository.manifest(&ours.digest).await?.context("its manifest is missing")?;
            manifest = parse(&text)?;
        }
        let Manifest { config, layers, annotations, .. } = manifest;
        let config = config.context("its manifest has a format that is no longer in use")?;
        Ok(Some(Self { digest: digest_of(&text), config, layers, annotations }))
    }

    pub async fn read_config(&self, repository: &Repository) -> Result<Value> {
        ensure!(self.config.size <= MAX_CONFIG_BYTES, "its configuration is larger than 8 MiB");
        let file = io::BufReader::new(repository.download(&self.config, &|_| {}).await?);
        let config = serde_json::from_reader(file).context("its configuration is damaged")?;
        ensure!(is_for_us(&config), not_for_us());
        Ok(config)
    }

    /// The configuration of an image that says nothing but what its layers are.
    pub fn bare_config(diff_ids: &[String]) -> Value {
        json!({
            "os": "linux", "architecture": Self::ARCHITECTURE, "config": {},
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        })
    }

    /// The repository must have the layers.
    pub async fn push(
        repository: &Repository,
        tag: &str,
        config: &[u8],
        layers: Vec<Descriptor>,
        annotations: BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(config)?;
        let config = Blob::of(file, CONFIG.to_owned())?;
        repository.upload(&config, None).await?;
        let image = Self { digest: String::new(), config: config.descriptor, layers, annotations };
        image.tag(repository, tag).await
    }

    /// Gives it a name in the repository that has its parts.
    pub async fn tag(mut self, repository: &Repository, tag: &str) -> Result<Self> {
        // Docker has names of its own for the same kinds of layer.
        for layer in &mut self.layers {
            let packing = ["gzip", "zstd"].into_iter().find(|it| layer.media_type.ends_with(it));
            layer.media_type = packing.map_or(LAYER.to_owned(), |it| format!("{LAYER}+{it}"));
        }
        let manifest = serde_json::to_vec(&json!({
            "schemaVersion": 2, "mediaType": MANIFEST,
            "config": self.config, "layers": self.layers, "annotations": self.annotations,
        }))?;
        repository.put_manifest(tag, &manifest).await?;
        Ok(Self { digest: digest_of(&manifest), ..self })
    }
}

fn is_for_us(platform: &Value) -> bool {
    platform["os"] == "linux" && platform["architecture"] == Image::ARCHITECTURE
}

fn not_for_us() -> String {
    format!("it is not made for linux/{}, which this manage runs", Image::ARCHITECTURE)
}
