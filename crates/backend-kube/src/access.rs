//! Remembers the helpers that a command has started.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use model::spec::InstanceName;
use serde_json::Value;

use crate::api::{is_same, text_of};
use crate::disposable::Disposable;

/// For each instance, the pod in which root reaches its volumes. One command's steps share it.
#[derive(Default)]
pub(crate) struct AccessPods {
    pods: Mutex<BTreeMap<InstanceName, (Arc<Disposable>, Instant)>>,
    pub(crate) starting: tokio::sync::Mutex<()>,
}

impl AccessPods {
    pub(crate) fn has(&self, pod: &Value) -> bool {
        self.pods().values().any(|(own, _)| is_same(&own.pod, pod))
    }

    /// Returns the node that it was on.
    pub(crate) fn dismiss(&self, instance: &InstanceName) -> Option<String> {
        let (dismissed, _) = self.pods().remove(instance)?;
        Some(text_of(&dismissed.pod["spec"]["nodeName"]).to_owned())
    }

    pub(crate) fn pods(
        &self,
    ) -> MutexGuard<'_, BTreeMap<InstanceName, (Arc<Disposable>, Instant)>> {
        self.pods.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
