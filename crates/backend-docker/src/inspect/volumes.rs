//! Which volumes are the instance's own, and kept by the engine rather than passed on from elsewhere.

use std::collections::BTreeSet;

use bollard::models::Volume;
use model::plan::Plan;

use crate::volumes::named;
use crate::{labels, listing};

/// Stands for the name that the engine chose. No volume can have this one.
pub(super) const ANONYMOUS: &str = "an anonymous volume";

#[derive(Default)]
pub(super) struct PlainVolumes {
    named: BTreeSet<String>,
    /// Made with a one-off's app, whose labels they bear.
    anonymous: BTreeSet<String>,
}

impl PlainVolumes {
    /// `labelled` are those that carry the instance's label.
    pub(super) fn among(labelled: Vec<Volume>, plan: &Plan) -> Self {
        let is_plain =
            |it: &Volume| it.driver == "local" && named::is_plain(it) && !listing::is_stray(it);
        let mut plain = Self::default();
        for Volume { name, labels, .. } in labelled.into_iter().filter(is_plain) {
            let is_apps = labels.get(labels::ROLE).is_some_and(|role| role == labels::APP);
            if name.starts_with(&plan.name.resource("")) {
                plain.named.insert(name);
            } else if plan.one_off && is_apps {
                plain.anonymous.insert(name);
            }
        }
        plain
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.named.contains(name) || self.anonymous.contains(name)
    }

    /// What a planned mount calls this volume.
    pub(super) fn as_planned<'a>(&self, name: &'a str) -> &'a str {
        if self.anonymous.contains(name) { ANONYMOUS } else { name }
    }
}
