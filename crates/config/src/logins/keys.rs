//! The values that must stay outside a sandbox, and what stands for them inside.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use memchr::memmem;
use model::spec::{Spec, VariableName};
use report::Hint;
use wire::Secret;

use crate::Variables;

/// A shorter value may turn up in unrelated text by chance.
const DISTINCTIVE_BYTES: usize = 12;

/// The longest value comes first, as it may hold another.
#[derive(Clone, Default)]
pub struct SecretValues(Vec<SecretValue>);

#[derive(Clone)]
struct SecretValue {
    name: VariableName,
    value: Secret,
    /// `None` for a key that signs tokens, and in a build.
    placeholder: Option<String>,
}

/// Whether the text is the key, or holds it other than by chance.
pub fn holds(text: &str, key: &Secret) -> bool {
    let key = key.expose();
    text == key || key.len() >= DISTINCTIVE_BYTES && text.contains(key)
}

impl SecretValues {
    pub fn new(
        spec: &Spec,
        placeholders: &BTreeMap<VariableName, String>,
        variables: &Variables,
    ) -> Self {
        let key = |name: &VariableName| {
            let value = variables.key(spec, name)?;
            let key = SecretValue {
                name: name.clone(),
                value,
                placeholder: placeholders.get(name).cloned(),
            };
            Some(key).filter(|key| !key.value.expose().is_empty())
        };
        let mut keys: Vec<_> = spec.outside_keys().filter_map(key).collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.value.expose().len()));
        Self(keys)
    }

    /// With the values that the environment and the spec's `.env` have now.
    pub fn of_stored(spec: &Spec, placeholders: &BTreeMap<VariableName, String>) -> Self {
        Self::new(spec, placeholders, &stored_variables(spec))
    }

    /// Without a key's value, a file that holds it would go in, or lose it on the way back.
    pub fn require_values(spec: &Spec) -> Result<()> {
        let variables = stored_variables(spec);
        let Some(name) = spec.outside_keys().find(|it| variables.key(spec, it).is_none()) else {
            return Ok(());
        };
        let name = spec.variable_of(name);
        Err(anyhow!("{name} is not set, so a file that holds it cannot be recognised")
            .hint(format!("export {name} as for `start`, or as empty if no file holds it")))
    }

    pub fn longest(&self) -> u64 {
        self.0.first().map_or(0, |key| key.value.expose().len() as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The placeholders or names, by which a change in the set is noticed without storing a value.
    pub fn outline(&self) -> Vec<String> {
        let outline =
            |key: &SecretValue| key.placeholder.clone().unwrap_or_else(|| key.name.to_string());
        self.0.iter().map(outline).collect()
    }

    pub fn found_in(&self, content: &[u8]) -> impl Iterator<Item = &VariableName> {
        let is_in =
            |key: &&SecretValue| memmem::find(content, key.value.expose().as_bytes()).is_some();
        self.distinctive().filter(is_in).map(|key| &key.name)
    }

    /// Those that are not sought in ordinary files.
    pub fn too_short(&self) -> impl Iterator<Item = &VariableName> {
        self.0
            .iter()
            .filter(|key| key.value.expose().len() < DISTINCTIVE_BYTES)
            .map(|key| &key.name)
    }

    /// `None` if the text holds a value that has no placeholder.
    pub fn replace_in(&self, text: &str) -> Option<String> {
        self.distinctive().try_fold(text.to_owned(), |text, key| {
            if !text.contains(key.value.expose()) {
                return Some(text);
            }
            Some(text.replace(key.value.expose(), key.placeholder.as_ref()?))
        })
    }

    /// The placeholder for what is known to be a password, and so may be short.
    pub(crate) fn stand_in_for(&self, password: &str) -> Option<&str> {
        let mut pairs = self.0.iter().filter_map(|key| Some((key, key.placeholder.as_deref()?)));
        let found = pairs.find(|(key, it)| key.value.expose() == password || *it == password);
        found.map(|(_, placeholder)| placeholder)
    }

    pub(crate) fn has_placeholder(&self, text: &str) -> bool {
        self.0.iter().filter_map(|key| key.placeholder.as_deref()).any(|it| text.contains(it))
    }

    fn distinctive(&self) -> impl Iterator<Item = &SecretValue> {
        self.0.iter().filter(|key| key.value.expose().len() >= DISTINCTIVE_BYTES)
    }
}

fn stored_variables(spec: &Spec) -> Variables {
    let file = spec.env_file.as_deref().filter(|_| spec.outside_keys().next().is_some());
    // A `.env` that cannot be read gives no value to `egress` either.
    Variables::of_instance(file, spec.agent.is_some()).unwrap_or_default()
}
