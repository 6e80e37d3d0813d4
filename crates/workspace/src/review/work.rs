//! Ties a pull to the review before it. The app goes on writing, and could swap a file after a look.

use std::collections::BTreeMap;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::branches::Branch;
use crate::host_side::PendingChanges;
use crate::tree::baseline::{Baseline, Content};

#[derive(Debug, thiserror::Error)]
#[error("the work has changed since it was reviewed, so nothing was pulled")]
pub struct Outdated;

/// The sandbox's commits, and its version of each path that it has changed.
pub(crate) struct Work {
    tips: String,
    versions: BTreeMap<String, Option<Content>>,
}

impl Work {
    pub(crate) fn of<'a>(
        branches: impl Iterator<Item = &'a Branch>,
        PendingChanges { incoming, buffer, sandbox, .. }: &PendingChanges,
        baseline: &Baseline,
    ) -> Self {
        let tips = Vec::from_iter(branches.map(|it| (&it.repository, &it.name, &it.tip)));
        let versions = incoming.admitted.iter().filter_map(|path| {
            let new = buffer.version_of(path, sandbox)?;
            (new.as_ref() != baseline.content(path)).then(|| (path.clone(), new))
        });
        Self { tips: json!(tips).to_string(), versions: versions.collect() }
    }

    /// Of the commits, and of the path with all that it holds. The empty one is the whole workspace.
    pub(crate) fn digest(&self, path: &str) -> String {
        let below = if path.is_empty() { String::new() } else { format!("{path}/") };
        let inner = self.versions.range(below.clone()..).take_while(|it| it.0.starts_with(&below));
        let versions = Vec::from_iter(self.versions.get_key_value(path).into_iter().chain(inner));
        format!("{:x}", Sha256::digest(json!((&self.tips, versions)).to_string()))
    }
}
