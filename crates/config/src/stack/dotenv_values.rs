//! The values of a stack's `.env` files. They are read when the stack is checked and again at each
//! launch, since the spec holds only their names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use model::spec::{DotenvContext, DotenvName, Service, Spec, VariableName};
use wire::Secret;

use crate::dotenv::{DotenvEntry, raw_statements, read};
use crate::interpolate::Unset;
use crate::{Variables, logins, text_file};

/// Stands for a key that no app may get in any form. No text file holds it.
const WITHHELD: &str = "\0";

type Entries = BTreeMap<String, DotenvEntry>;

/// A value sees what the stack itself would see, and so never the rest of the environment.
pub(super) struct DotenvReader {
    given: BTreeMap<String, String>,
    /// The values that must stay outside, each with what takes its place.
    keys: Vec<(Secret, String)>,
    stack_files: Vec<PathBuf>,
    files: BTreeMap<(PathBuf, bool), Entries>,
}

/// What an entry's value was made from.
#[derive(Default)]
pub(super) struct ValueSources {
    /// The entry itself, and the others, with their values.
    pub(super) entries: BTreeMap<DotenvName, String>,
    /// The names that it looked up and that the operator's settings do not give.
    pub(super) ungranted: BTreeSet<String>,
    /// Those of them that no file sets either.
    pub(super) unset: BTreeSet<String>,
}

/// The values to which the spec refers. `granted` has those of `pass_env`, and the placeholders.
pub fn dotenv_values(
    spec: &Spec,
    granted: &BTreeMap<String, Secret>,
    variables: &Variables,
) -> Result<BTreeMap<DotenvName, Secret>> {
    let Some(context) = &spec.dotenv else { return Ok(BTreeMap::new()) };
    let granted = granted.iter().map(|(name, value)| (name.clone(), value.expose().to_owned()));
    let proxys = spec.upstream_proxy.iter().flat_map(|proxy| &proxy.secret_variables);
    let mut reader =
        DotenvReader::new(context, granted.collect(), spec.outside_keys().chain(proxys), variables);
    let value = |name: &DotenvName| {
        let gone = || format!("{} no longer sets {}", name.file.display(), name.name);
        Ok((name.clone(), Secret::new(reader.entry(name)?.with_context(gone)?.value)))
    };
    spec.services.iter().flat_map(Service::dotenv_names).map(value).collect()
}

impl DotenvReader {
    /// Those of `keys` that `granted` has no placeholder for are withheld.
    pub(super) fn new<'a>(
        context: &DotenvContext,
        granted: BTreeMap<String, String>,
        keys: impl Iterator<Item = &'a VariableName>,
        variables: &Variables,
    ) -> Self {
        let mut given = granted;
        let mut found = Vec::new();
        for name in keys {
            let stand_in = given.entry(name.to_string()).or_insert(WITHHELD.to_owned());
            let values = [name, &name.as_given()].map(|name| variables.get(name.as_str()));
            let values = values.into_iter().flatten().filter(|it| !it.value.expose().is_empty());
            found.extend(values.map(|it| (it.value, stand_in.clone())));
        }
        // One may hold another.
        found.sort_by_key(|(key, _)| std::cmp::Reverse(key.expose().len()));
        let given = context.given.clone().into_iter().chain(given).collect();
        Self { given, keys: found, stack_files: context.files.clone(), files: BTreeMap::new() }
    }

    pub(super) fn entry(&mut self, wanted: &DotenvName) -> Result<Option<DotenvEntry>> {
        let DotenvName { file, is_raw, name } = wanted;
        let Some(entry) = self.entries(file, *is_raw)?.get(name).cloned() else { return Ok(None) };
        if let Some(fault) = entry.fault {
            return Err(anyhow!("{}:{fault}", file.display()));
        }
        let value = self.without_keys(entry.value);
        let value = value.with_context(|| format!("{}:{}: {name}", file.display(), entry.line))?;
        Ok(Some(DotenvEntry { value, ..entry }))
    }

    /// A file that came with the stack may give any of the operator's values a harmless name.
    pub(super) fn sources(&self, entry: &DotenvName) -> ValueSources {
        let (mut sources, mut due) = (ValueSources::default(), vec![entry.clone()]);
        let mut visited = BTreeSet::new();
        while let Some(reference) = due.pop() {
            let Some(entry) = self.known(&reference) else { continue };
            if !visited.insert(reference.clone()) {
                continue;
            }
            sources.entries.insert(reference.clone(), entry.value.clone());
            for name in entry.looked_up.iter().filter(|name| !self.given.contains_key(*name)) {
                let earlier = self.stack_files.iter().take_while(|it| **it != reference.file);
                let place = |file: &PathBuf| DotenvName {
                    file: file.clone(),
                    is_raw: false,
                    name: name.clone(),
                };
                let mut places = earlier.chain([&reference.file]).map(place);
                sources.ungranted.insert(name.clone());
                match places.find(|it| self.known(it).is_some()) {
                    // The entry's own list already covers the lines of its file.
                    Some(it) if it.file == reference.file => {
                        let value = self.known(&it).map(|it| it.value.clone());
                        sources.entries.insert(it, value.unwrap_or_default());
                    }
                    Some(it) => due.push(it),
                    None => drop(sources.unset.insert(name.clone())),
                }
            }
        }
        sources
    }

    /// With its placeholder for each of `secrets`, under whatever name the value was copied.
    pub(super) fn without_keys(&self, mut text: String) -> Result<String> {
        for (key, stand_in) in &self.keys {
            if logins::holds(&text, key) {
                text = text.replace(key.expose(), stand_in);
            }
        }
        ensure!(
            !text.contains(WITHHELD),
            "it holds a key that no app may get; give it another value under `env`"
        );
        Ok(text)
    }

    fn known(&self, DotenvName { file, is_raw, name }: &DotenvName) -> Option<&DotenvEntry> {
        self.files.get(&(file.clone(), *is_raw))?.get(name)
    }

    fn entries(&mut self, file: &Path, is_raw: bool) -> Result<&Entries> {
        let key = (file.to_owned(), is_raw);
        if !self.files.contains_key(&key) {
            let entries = self.read(file, is_raw)?;
            self.files.insert(key.clone(), entries);
        }
        Ok(&self.files[&key])
    }

    fn read(&mut self, file: &Path, is_raw: bool) -> Result<Entries> {
        let earlier = self.stack_files.iter().take_while(|other| *other != file);
        let earlier: Vec<_> = earlier.map(|other| (other.clone(), false)).collect();
        earlier.iter().try_for_each(|(other, _)| self.entries(other, false).map(drop))?;
        let outer = |name: &str| {
            let mut found = earlier.iter().filter_map(|key| self.files[key].get(name));
            self.given.get(name).cloned().or_else(|| Some(found.next()?.value.clone()))
        };
        let text = text_file::read(file)?;
        // Stored settings may name a file that was judged long ago.
        ensure!(file.canonicalize()? == file, "{} has become a link", file.display());
        let entries = match is_raw {
            false => read(&text, Unset::Empty, &outer),
            true => raw_statements(&text).map(|statements| {
                let set = statements.into_iter().filter(|it| !it.is_bare);
                let entry = |value, line| DotenvEntry { value, line, ..DotenvEntry::default() };
                set.map(|it| (it.name.to_owned(), entry(it.value, it.line))).collect()
            }),
        };
        entries.map_err(|error| anyhow!("{}:{error}", file.display()))
    }
}
