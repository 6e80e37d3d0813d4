//! Every pod that we make: what is asked for, what is admitted, and how it comes to run.

mod admission;
mod instance;
mod parts;
mod sealed;
mod starting;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub(crate) use self::admission::{Difference, differences, quantity};
pub(crate) use self::instance::{PodPlacement, Timing, described, planned_mounts};
pub(crate) use self::parts::{DATA, DOOR, Draft, Resources, container, mount, with_capabilities};
pub(crate) use self::sealed::{App, Sealed, ways};
use crate::api::{items_of, text_of};

/// For good: none of its containers runs, or ever will.
pub(crate) fn has_ended(pod: &Value) -> bool {
    matches!(text_of(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// Some container has yet to start, so none has been released.
pub(crate) fn is_pending(pod: &Value) -> bool {
    matches!(text_of(&pod["status"]["phase"]), "Pending" | "")
}

pub(crate) fn is_running(pod: &Value, container: &str) -> bool {
    !has_ended(pod) && !state_of(pod, container)["running"].is_null()
}

pub(crate) fn is_quiet(pod: &Value) -> bool {
    container_names(pod).all(|name| !is_running(pod, name))
}

/// An object with one of `waiting`, `running` and `terminated`, or null.
pub(crate) fn state_of<'a>(pod: &'a Value, container: &str) -> &'a Value {
    statuses(pod).find(|status| status["name"] == container).map_or(&Value::Null, |it| &it["state"])
}

/// Without the init containers.
pub(crate) fn container_names(pod: &Value) -> impl Iterator<Item = &str> {
    items_of(&pod["spec"]["containers"]).iter().map(|container| text_of(&container["name"]))
}

/// Empty until it is placed.
pub(crate) fn node_of(pod: &Value) -> &str {
    text_of(&pod["spec"]["nodeName"])
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .flat_map(|key| items_of(&pod["status"][key]))
}
