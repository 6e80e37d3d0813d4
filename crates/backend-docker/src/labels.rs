//! The labels by which our resources are found. They are a stored format, versioned by [`SCHEMA`].

use std::collections::{BTreeMap, HashMap};

use model::plan::Plan;
use model::spec::InstanceName;

pub(crate) const INSTANCE: &str = "paddock.instance";
pub(crate) const SCHEMA: &str = "paddock.schema";
pub(crate) const SCHEMA_VERSION: &str = "1";

/// On containers: [`APP`], [`EGRESS_ROLE`] or [`HELPER`].
pub(crate) const ROLE: &str = "paddock.role";
pub(crate) const APP: &str = "app";
pub(crate) const EGRESS_ROLE: &str = "egress";
/// A short-lived container of ours that is no part of the running instance.
pub(crate) const HELPER: &str = "helper";
pub(crate) const SERVICE: &str = "paddock.service";
/// Unix seconds: on containers the deadline at the start, on a marker volume the one after `extend`.
pub(crate) const DEADLINE: &str = "paddock.deadline";
/// On containers: the image as the user named it.
pub(crate) const IMAGE: &str = "paddock.image";

/// On volumes: a `plan::VolumeKind`.
pub(crate) const KIND: &str = "paddock.kind";
/// On data volumes: `UID:GID`.
pub(crate) const OWNER: &str = "paddock.owner";
/// `true` on volumes whose first content the ledger lists, if they had any.
pub(crate) const IN_LEDGER: &str = "paddock.in-ledger";

/// `true` on every resource of a `run` or `mcp` container. These hold no data.
pub(crate) const ONE_OFF: &str = "paddock.one-off";
/// On images: the hash of the programs that they hold.
pub(crate) const PROGRAMS: &str = "paddock.runtime";

pub(crate) type Labels = BTreeMap<String, String>;

/// The labels that every resource of an instance carries, and `more`.
pub(crate) fn of(instance: &InstanceName, more: &[(&str, &str)]) -> Labels {
    let common = [(INSTANCE, instance.as_str()), (SCHEMA, SCHEMA_VERSION)];
    common.iter().chain(more).map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub(crate) fn is_one_off(labels: &HashMap<String, String>) -> bool {
    labels.get(ONE_OFF).is_some_and(|value| value == "true")
}

/// The same for a resource of a plan.
pub(crate) fn of_plan(plan: &Plan, more: &[(&str, &str)]) -> Labels {
    let mut all = of(&plan.name, more);
    // Set either way, or a container would inherit it from its image.
    all.insert(ONE_OFF.to_owned(), plan.one_off.to_string());
    all
}

/// A list filter for resources that carry `label`, given as `KEY` or `KEY=VALUE`.
pub(crate) fn filter(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]))
}

pub(crate) fn filter_for(instance: &InstanceName) -> Option<HashMap<String, Vec<String>>> {
    filter(&format!("{INSTANCE}={instance}"))
}
