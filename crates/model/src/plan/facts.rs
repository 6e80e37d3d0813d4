//! What the plan needs to know about an image.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Owner;
use crate::spec::{Healthcheck, MountPath};

#[derive(Debug, Clone)]
pub struct ImageFacts {
    /// The ID of the image with our layer on it.
    pub prepared: String,
    /// Changes with the image's files, and not with its name or labels.
    pub content: String,
    pub defaults: ImageDefaults,
    pub layout: ImageLayout,
}

/// From the image's configuration.
#[derive(Debug, Clone, Default)]
pub struct ImageDefaults {
    pub user: String,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub working_dir: Option<String>,
    pub env: BTreeMap<String, String>,
    pub stop_signal: Option<String>,
    pub healthcheck: Option<Healthcheck>,
    /// TCP ports.
    pub exposed: Vec<u16>,
    pub volumes: BTreeSet<MountPath>,
}

/// From the image's files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImageLayout {
    /// The ID of the image that was read.
    pub source: String,
    pub owner: Owner,
    /// The home that the image gives its own non-root user.
    pub own_home: Option<MountPath>,
    /// Where those paths really are that lead through a link.
    pub real_paths: BTreeMap<MountPath, MountPath>,
    /// The folders in `/run`, which a tmpfs there would hide.
    pub run_folders: BTreeSet<MountPath>,
    /// The real paths of the volumes for which the image has any content.
    #[serde(default)]
    pub stocked: BTreeSet<MountPath>,
    /// The image or the settings ask for root, and `owner` stands in.
    #[serde(default)]
    pub expects_root: bool,
    /// The real paths of the folders that the service may write with no setting.
    #[serde(default)]
    pub own_folders: BTreeSet<MountPath>,
    /// Those that would be among them, if they were fewer or smaller.
    #[serde(default)]
    pub left_out: BTreeSet<MountPath>,
    /// `/var/tmp`, if it is a real folder that would otherwise be read-only.
    #[serde(default)]
    pub spare_tmp: Option<MountPath>,
}

impl ImageFacts {
    pub fn version(&self) -> String {
        digest(&self.content)
    }
}

impl ImageLayout {
    /// Of an image in which nothing has been found.
    pub fn new(source: String, owner: Owner) -> Self {
        Self {
            source,
            owner,
            own_home: None,
            real_paths: BTreeMap::new(),
            run_folders: BTreeSet::new(),
            stocked: BTreeSet::new(),
            expects_root: false,
            own_folders: BTreeSet::new(),
            left_out: BTreeSet::new(),
            spare_tmp: None,
        }
    }

    pub fn real<'a>(&'a self, path: &'a MountPath) -> &'a MountPath {
        self.real_paths.get(path).unwrap_or(path)
    }

    pub fn home(&self) -> MountPath {
        self.own_home.clone().unwrap_or_else(MountPath::data_dir)
    }
}

pub(super) fn digest(text: &str) -> String {
    format!("{:.12x}", Sha256::digest(text))
}
