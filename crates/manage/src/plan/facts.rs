//! What the plan needs to know about an image.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::owner::Owner;
use crate::spec::{Healthcheck, MountPath};

#[derive(Debug, Clone)]
pub(crate) struct ImageFacts {
    /// The ID of the image with our layer on it.
    pub(crate) prepared: String,
    /// Changes with the image's files, and not with its name or labels.
    pub(crate) content: String,
    pub(crate) defaults: Defaults,
    pub(crate) survey: Survey,
}

/// From the image's configuration.
#[derive(Debug, Clone, Default)]
pub(crate) struct Defaults {
    pub(crate) user: String,
    pub(crate) entrypoint: Vec<String>,
    pub(crate) command: Vec<String>,
    pub(crate) working_dir: Option<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) stop_signal: Option<String>,
    pub(crate) healthcheck: Option<Healthcheck>,
    /// TCP ports.
    pub(crate) exposed: Vec<u16>,
    pub(crate) volumes: BTreeSet<MountPath>,
}

/// From the image's files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// The ID of the image that was surveyed.
    pub(crate) source: String,
    pub(crate) owner: Owner,
    /// The home that the image gives its own non-root user.
    pub(crate) own_home: Option<MountPath>,
    /// Where those paths really are that lead through a link.
    pub(crate) real_paths: BTreeMap<MountPath, MountPath>,
    /// The folders in `/run`, which a tmpfs there would hide.
    pub(crate) run_folders: BTreeSet<MountPath>,
    /// The real paths of the volumes for which the image has any content.
    #[serde(default)]
    pub(crate) stocked: BTreeSet<MountPath>,
}

impl ImageFacts {
    pub(crate) fn version(&self) -> String {
        super::storage::digest(&self.content)
    }
}

impl Survey {
    pub(crate) fn real<'a>(&'a self, path: &'a MountPath) -> &'a MountPath {
        self.real_paths.get(path).unwrap_or(path)
    }

    pub(crate) fn home(&self) -> MountPath {
        self.own_home.clone().unwrap_or_else(MountPath::data_dir)
    }
}
