//! Ties a pull to the review before it. The app goes on writing, and could swap a file after a look.
//!
//! The digest is of what the host would get, and not of what the sandbox has: the app also has a say in
//! which of its files are held back.

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::git::refs::RefMove;
use crate::receive::plan::ApplyPlan;
use crate::tree::baseline::Content;

#[derive(Debug, thiserror::Error)]
#[error("the work has changed since it was reviewed, so nothing was pulled")]
pub struct Outdated;

/// The refs that a pull would move, and where to.
pub(crate) struct Tips(String);

impl Tips {
    /// Each repository's, with its folder.
    pub(crate) fn of<'a>(moves: impl IntoIterator<Item = (&'a str, &'a [RefMove])>) -> Self {
        let moves = moves.into_iter().filter(|(_, moves)| !moves.is_empty());
        Self(json!(Vec::from_iter(moves)).to_string())
    }

    pub(crate) fn digest_of_plan(&self, plan: &ApplyPlan) -> String {
        let steps = plan.steps.iter().map(|(path, step)| {
            (path.as_str(), [step.old.as_ref().map(|(old, _)| old), step.new.as_ref()])
        });
        self.digest(steps.collect())
    }

    /// For a pull that writes just these paths, each from one version to another.
    pub(super) fn digest(&self, written: Vec<(&str, [Option<&Content>; 2])>) -> String {
        format!("{:x}", Sha256::digest(json!((&self.0, written)).to_string()))
    }
}
