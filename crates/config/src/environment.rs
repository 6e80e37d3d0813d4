//! The operator's environment: ours, or that of the program for which we are at work.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use wire::Secret;

tokio::task_local! {
    static OF_THE_TASK: Environment;
}

/// The default is the one in force. One `manage` serves many sandboxes of a program, and each has
/// its own keys, so nothing in this crate reads a value in another way.
#[derive(Clone, Deserialize)]
#[serde(from = "BTreeMap<String, Secret>")]
pub struct Environment(Option<Arc<BTreeMap<String, Secret>>>);

impl Environment {
    /// Puts this in force for `work`, in place of the process's own.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        // A start's state is large, and each caller would otherwise copy it about on the stack.
        OF_THE_TASK.scope(self.clone(), Box::pin(work))
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        match &self.0 {
            Some(given) => given.get(name).map(|value| value.expose().to_owned()),
            None => std::env::var(name).ok(),
        }
    }

    pub(crate) fn with(&self, values: impl Iterator<Item = (String, Secret)>) -> Self {
        let mut all = self.0.as_deref().cloned().unwrap_or_default();
        all.extend(values);
        all.into()
    }
}

impl Default for Environment {
    fn default() -> Self {
        OF_THE_TASK.try_with(Self::clone).unwrap_or(Self(None))
    }
}

impl From<BTreeMap<String, Secret>> for Environment {
    fn from(values: BTreeMap<String, Secret>) -> Self {
        Self(Some(Arc::new(values)))
    }
}

pub(crate) fn var(name: &str) -> Option<String> {
    Environment::default().get(name)
}
