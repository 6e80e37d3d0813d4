//! Which paths travel: those that the host's git would see, and those that `include` names.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::git::{self, GitIndex, Patterns, Repository};
use crate::tree::listing::{Stamp, is_in_git, is_within, last_name, parents};

/// A virtual environment works only where it was made. Python since 3.13 has git ignore it too.
pub(crate) const ENVIRONMENT_MARK: &str = "pyvenv.cfg";

/// Whether a change to this file can change the rules for others.
pub(crate) fn decides_what_travels(path: &str) -> bool {
    is_in_git(path) || [".gitignore", ENVIRONMENT_MARK].contains(&last_name(path))
}

#[derive(Clone, Default)]
pub(crate) struct IgnoreRules {
    environments: HashSet<String>,
    /// By folder, of which the root is the empty path.
    layers: HashMap<String, Layer>,
    include: Vec<String>,
}

#[derive(Clone, Default)]
struct Layer {
    /// The folder's `.gitignore`.
    own: Option<Arc<Patterns>>,
    /// Set where a repository starts. The layers above then do not count.
    start: Option<RepositoryRules>,
}

/// A repository's own ignore rules and index. They apply from its top, or from the workspace's root
/// if the top lies above that.
#[derive(Clone)]
struct RepositoryRules {
    /// In order of precedence, each with this folder's path relative to where its patterns apply.
    patterns: Vec<(String, Arc<Patterns>)>,
    index: Arc<GitIndex>,
    /// This folder's path from the repository's top.
    way: String,
    ignores_case: bool,
}

/// Spares parsing again what has not changed.
#[derive(Default)]
pub(crate) struct RulesCache {
    patterns: HashMap<(Vec<u8>, bool), Arc<Patterns>>,
    indexes: HashMap<PathBuf, (Option<Stamp>, Arc<GitIndex>)>,
}

impl IgnoreRules {
    pub(crate) fn new(include: Vec<String>) -> Self {
        Self { include, ..Self::default() }
    }

    pub(crate) fn add_environment(&mut self, folder: &str) {
        self.environments.insert(folder.to_owned());
    }

    /// `folder` lies at the real path `real`, in the repository's tree.
    pub(crate) fn add_repository(
        &mut self,
        (folder, real): (&str, &Path),
        repository: &Repository,
        cache: &mut RulesCache,
    ) {
        let way_from = |above: &Path| {
            let names = real.strip_prefix(above).into_iter().flatten();
            names.map(|name| format!("{}/", name.to_string_lossy())).collect::<String>()
        };
        let (way, ignores_case) = (way_from(&repository.tree), repository.ignores_case());
        let above = real.ancestors().skip(1).take_while(|it| it.starts_with(&repository.tree));
        let files = above.map(|it| (way_from(it), it.join(".gitignore")));
        let files = files.chain(repository.exclude_files().map(|file| (way.clone(), file)));
        let mut patterns: Vec<_> = files
            .filter_map(|(way, file)| Some((way, cache.patterns(git::read(&file)?, ignores_case))))
            .collect();
        // The user named a folder that the repository around it ignores, and wants its files.
        let is_ignored = |depth: usize| {
            let mut verdicts = patterns
                .iter()
                .filter_map(|(way, patterns)| patterns.judge(parents(way).nth_back(depth)?, true));
            verdicts.next() == Some(true)
        };
        if (0..parents(&way).count()).any(is_ignored) {
            patterns.clear();
        }
        let start = RepositoryRules { patterns, index: cache.index(repository), way, ignores_case };
        self.layers.entry(folder.to_owned()).or_default().start = Some(start);
    }

    /// Gives `folder` this `.gitignore`.
    pub(crate) fn set_patterns(&mut self, folder: &str, text: Vec<u8>, cache: &mut RulesCache) {
        let mut above = [""].into_iter().chain(parents(folder)).chain([folder]).rev();
        let start = above.find_map(|it| self.layers.get(it)?.start.as_ref());
        let patterns = cache.patterns(text, start.is_some_and(|it| it.ignores_case));
        self.layers.entry(folder.to_owned()).or_default().own = Some(patterns);
    }

    /// The outermost part of `path` that does not travel.
    pub(crate) fn leaves_out<'a>(&self, path: &'a str, is_folder: bool) -> Option<&'a str> {
        // Each with the offset in `path` of what lies below it.
        let mut layers: Vec<(usize, &Layer)> = Vec::new();
        let mut is_ignored = false;
        // Within a repository that is ignored, and entered only on the way to an included path.
        let mut is_passing_through = false;
        for part in parents(path).chain([path]) {
            let (folder, name) = part.rsplit_once('/').unwrap_or(("", part));
            if let Some(layer) = self.layers.get(folder) {
                if layer.start.is_some() {
                    let is_tracked = |(at, outer): &(usize, &Layer)| outer.tracks(&folder[*at..]);
                    is_passing_through |= is_ignored && !layers.first().is_some_and(is_tracked);
                    (layers, is_ignored) = (Vec::new(), false);
                }
                layers.push((part.len() - name.len(), layer));
            }
            let leads_to_an_included = || self.include.iter().any(|it| is_within(it, part));
            if self.include.iter().any(|it| is_within(part, it)) {
                return None;
            } else if is_passing_through && !leads_to_an_included() {
                return Some(part);
            } else if name == ".git" {
                return None;
            }
            let is_folder = is_folder || part.len() < path.len();
            let mut verdicts =
                layers.iter().rev().filter_map(|(at, it)| it.judge(&part[*at..], is_folder));
            is_ignored =
                is_ignored || self.environments.contains(part) || verdicts.next() == Some(true);
            let is_needed = || {
                layers.first().is_some_and(|(at, layer)| layer.tracks(&part[*at..]))
                    || leads_to_an_included()
            };
            if is_ignored && !is_needed() {
                return Some(part);
            }
        }
        None
    }
}

impl Layer {
    fn judge(&self, path: &str, is_folder: bool) -> Option<bool> {
        self.own.as_ref().and_then(|own| own.judge(path, is_folder)).or_else(|| {
            let mut patterns = self.start.iter().flat_map(|start| &start.patterns);
            patterns.find_map(|(way, patterns)| patterns.judge(&format!("{way}{path}"), is_folder))
        })
    }

    fn tracks(&self, path: &str) -> bool {
        self.start.as_ref().is_some_and(|it| it.index.tracks(&format!("{}{path}", it.way)))
    }
}

impl RulesCache {
    fn patterns(&mut self, text: Vec<u8>, ignores_case: bool) -> Arc<Patterns> {
        let entry = self.patterns.entry((text, ignores_case));
        entry.or_insert_with_key(|(text, _)| Patterns::parse(text, ignores_case).into()).clone()
    }

    fn index(&mut self, repository: &Repository) -> Arc<GitIndex> {
        let file = repository.index_file();
        let stamp = fs::metadata(&file).ok().map(|found| Stamp::of(&found));
        let (known, index) = self.indexes.entry(file).or_default();
        if *known != stamp {
            (*known, *index) = (stamp, repository.read_index().into());
        }
        index.clone()
    }
}
