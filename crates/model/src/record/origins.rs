//! Where each of an instance's settings came from, in words. It holds no value, and decides nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Origins {
    /// Of every setting that `settings` does not name.
    pub base: String,
    /// By key. `None` is a default.
    pub settings: BTreeMap<String, Option<String>>,
    /// By name, where each of the operator's variables was found.
    pub values: BTreeMap<String, String>,
}

impl Origins {
    pub const DEFAULT: &str = "default";

    pub fn all_from(base: &str) -> Self {
        Self { base: base.to_owned(), ..Self::default() }
    }

    pub fn of(&self, key: &str) -> &str {
        self.settings.get(key).map_or(&self.base, |it| it.as_deref().unwrap_or(Self::DEFAULT))
    }

    /// Whether anything but a default gave the setting.
    pub fn is_stated(&self, key: &str) -> bool {
        self.settings.get(key).is_some_and(Option::is_some)
    }
}
