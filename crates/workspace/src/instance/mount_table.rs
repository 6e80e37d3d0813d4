//! What is mounted over and in a workspace.
//!
//! A new mount hides the files that were there, and a pull must not take them for deleted.

use std::collections::BTreeMap;
use std::path::Path;

use model::record::Record;
use model::spec::{MountPath, ServiceName};
use serde::{Deserialize, Serialize};
use wire::layout::WORKSPACE_DIR;

use crate::tree::baseline::Baseline;

/// The volume at each path, named without the instance's prefix. `None` is a tmpfs.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MountTable(BTreeMap<MountPath, Option<String>>);

impl MountTable {
    /// As a session for the service's files finds it now.
    pub(crate) fn of(
        record: &Record,
        service: &ServiceName,
        has_volume: impl Fn(&str) -> bool,
        is_running: bool,
    ) -> Self {
        let volumes = record.layouts.get(service).into_iter().flat_map(|layout| &layout.volumes);
        let volumes = volumes.filter(|(_, part)| has_volume(part));
        let running = record
            .launch
            .iter()
            .filter(|_| is_running)
            .filter_map(|launch| launch.plan.service(service));
        let tmpfs = running.flat_map(|service| &service.tmpfs).map(|path| (path.clone(), None));
        Self(volumes.map(|(path, part)| (path.clone(), Some(part.clone()))).chain(tmpfs).collect())
    }

    pub(crate) fn without(mut self, left_out: &[MountPath]) -> Self {
        self.0.retain(|path, _| !left_out.contains(path));
        self
    }

    /// What is left of it in a new container: no tmpfs, and no volume that was made anew.
    pub(crate) fn after_restart(mut self, is_new: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|_, volume| volume.as_deref().is_some_and(|part| !is_new(part)));
        self
    }

    /// Drops from a baseline that was made on `earlier` whatever now lies on another mount.
    pub(crate) fn reconcile(&self, earlier: &Self, baseline: &mut Baseline) {
        baseline.forget(|path| {
            let path = Path::new(WORKSPACE_DIR).join(path);
            self.under(&path) != earlier.under(&path)
        });
    }

    /// The mounts below the workspace's top, by their paths from there.
    pub(crate) fn in_workspace(&self) -> Vec<String> {
        let below = self.0.keys().filter_map(|it| it.as_str().strip_prefix(WORKSPACE_DIR));
        below.filter_map(|path| path.strip_prefix('/')).map(String::from).collect()
    }

    /// The innermost mount that holds `path`.
    fn under(&self, path: &Path) -> Option<(&MountPath, &Option<String>)> {
        self.0.iter().rfind(|(mount, _)| path.starts_with(mount.as_str()))
    }
}
