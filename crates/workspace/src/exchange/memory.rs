//! What one `pull` or `push` tells the next. It is stored with the baseline.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::tree::baseline::{Baseline, Content};

/// Of the tips that were pulled, and of the versions that pulls replaced.
const REMEMBERED: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ExchangeMemory {
    /// By the repository's folder in the workspace.
    pub(super) repositories: BTreeMap<String, RepositoryMemory>,
    pub(super) pulled: BTreeMap<String, PulledFile>,
    /// The tracked paths that git inside has been told not to look at.
    pub(super) masked: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct RepositoryMemory {
    /// The paths in which the two `HEAD`s have differed, so that the baseline may be out of date.
    pub(super) apart: BTreeSet<String>,
    /// The sandbox's `HEAD` at the last pulls, the newest first.
    pub(super) landed: Vec<String>,
}

/// A path whose version in the baseline came from the sandbox, uncommitted.
#[derive(Serialize, Deserialize)]
pub(super) struct PulledFile {
    /// What the host had there before each pull, since it last changed the file itself.
    pub(super) replaced: Vec<Option<Content>>,
    pub(super) content: Option<Content>,
}

impl ExchangeMemory {
    pub(super) fn of(&mut self, repository: &str) -> &mut RepositoryMemory {
        self.repositories.entry(repository.to_owned()).or_default()
    }

    pub(super) fn is_apart(&self, repository: &str) -> bool {
        self.repositories.get(repository).is_some_and(|it| !it.apart.is_empty())
    }

    pub(super) fn add_pulled(&mut self, path: &str, old: Option<Content>, new: Option<Content>) {
        let earlier = self.pulled.remove(path).filter(|it| it.content == old);
        let mut replaced = earlier.map(|it| it.replaced).unwrap_or_default();
        // The first stays, as it is the likeliest to be the committed one.
        if replaced.len() >= REMEMBERED {
            replaced.remove(1);
        }
        replaced.push(old);
        self.pulled.insert(path.to_owned(), PulledFile { replaced, content: new });
    }

    pub(super) fn forget_superseded(&mut self, baseline: &Baseline) {
        self.pulled.retain(|path, pulled| pulled.content.as_ref() == baseline.content(path));
    }
}

impl RepositoryMemory {
    pub(super) fn add_landed(&mut self, tip: &str) {
        self.landed.retain(|it| it != tip);
        self.landed.insert(0, tip.to_owned());
        self.landed.truncate(REMEMBERED);
    }
}
