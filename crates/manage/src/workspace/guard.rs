//! What must not go into a sandbox, and what must not come back because the host would act on it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};
use session_protocol::archive::stays_inside;
use wire::layout::WORKSPACE_DIR;

use super::listing::{Kind, Listing, parents};
use crate::secret_files::{self, is_env_file};
use crate::settings;
use crate::spec::Spec;

pub(super) struct Guard {
    /// Folded paths that are off limits although their names are harmless.
    sealed: HashMap<String, Seal>,
    /// Folded names through which a new link could lead out or to a secret. Going by name holds
    /// in whatever order, and over however many pulls, the links of a chain arrive.
    unsafe_steps: HashSet<String>,
}

/// The operator's own files, which are protected whatever their names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Reserved {
    pub(super) settings: BTreeSet<PathBuf>,
    pub(super) secrets: BTreeSet<PathBuf>,
    /// The paths in the workspace at which something is mounted read-only.
    mounted: BTreeSet<String>,
}

/// Where several apply, the last one counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seal {
    Git,
    Settings,
    Mounted,
    Secret,
}

impl Reserved {
    pub(super) fn add(&mut self, spec: &Spec) {
        self.settings.extend(spec.policy_files.iter().flat_map(path::absolute));
        self.secrets.extend(secret_files::of_spec(spec).iter().flat_map(path::absolute));
        spec.workspace.iter().for_each(|folder| self.add_settings_of(folder));
        let copies = spec.services.iter().flat_map(|service| &service.files).map(|file| &file.to);
        let targets = spec.mounts.iter().map(|mount| &mount.to).chain(copies);
        let inside =
            targets.filter_map(|to| to.as_str().strip_prefix(WORKSPACE_DIR)?.strip_prefix('/'));
        self.mounted = inside.map(String::from).collect();
    }

    /// The sandbox may have been started without the folder's own settings, or before they changed.
    pub(super) fn add_settings_of(&mut self, folder: &Path) {
        self.settings.extend(settings::granting_files(folder));
        self.secrets.extend(settings::password_files(folder));
    }
}

impl Seal {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Git => "changes to git's own files never come back",
            Self::Mounted => "a read-only mount lies there",
            Self::Secret => "a file of secrets never goes in or comes back",
            Self::Settings => "changes to the sandbox's settings never come back",
        }
    }

    /// The 8.3 forms are what Windows file systems also answer to.
    fn of_name(folded: &str) -> Option<Self> {
        let short = folded.split_once('~').filter(|(_, rest)| rest.starts_with(char::is_numeric));
        match (folded, short) {
            (".git", _) | (_, Some(("git", _))) => Some(Self::Git),
            (_, Some(("env", _))) => Some(Self::Secret),
            _ if is_env_file(folded.as_ref()) => Some(Self::Secret),
            ("sandbox.yaml" | "sandbox.yml", _) | (_, Some(("sandbo", _))) => Some(Self::Settings),
            _ => None,
        }
    }
}

impl Guard {
    pub(super) fn new(root: &Path, reserved: &Reserved, host: &Listing, sandbox: &Listing) -> Self {
        let mut guard = Self { sealed: HashMap::new(), unsafe_steps: HashSet::new() };
        guard.seal_repositories([host, sandbox]);
        for (files, seal) in
            [(&reserved.settings, Seal::Settings), (&reserved.secrets, Seal::Secret)]
        {
            files.iter().for_each(|file| guard.seal_trail(root, file, seal));
        }
        guard.sealed.extend(reserved.mounted.iter().map(|path| (fold_path(path), Seal::Mounted)));
        let links: Vec<_> = host
            .iter()
            .filter_map(|(path, node)| match &node.kind {
                Kind::Link(target) => Some((path, target.as_str())),
                _ => None,
            })
            .collect();
        // A change to what `.env` or a hook points at would be a change to it.
        for (path, _) in &links {
            if let Some((_, seal)) = guard.seal(path) {
                guard.seal_trail(root, &root.join(path), seal);
            }
        }
        loop {
            let leading_out =
                links.iter().filter(|(path, target)| !guard.allows_link(path, target));
            let names: Vec<_> = leading_out.map(|(path, _)| fold(last_name(path))).collect();
            let before = guard.unsafe_steps.len();
            guard.unsafe_steps.extend(names);
            if guard.unsafe_steps.len() == before {
                return guard;
            }
        }
    }

    /// The outermost part of `path` that is off limits.
    pub(super) fn seal<'a>(&self, path: &'a str) -> Option<(&'a str, Seal)> {
        self.seals(path).next()
    }

    /// Why `path` does not go in, if it does not.
    pub(super) fn keeps_out(&self, path: &str) -> Option<Seal> {
        self.seals(path).map(|(_, seal)| seal).max().filter(|seal| *seal >= Seal::Mounted)
    }

    pub(super) fn allows_link(&self, path: &str, target: &str) -> bool {
        let harmless =
            |name: String| !self.unsafe_steps.contains(&name) && Seal::of_name(&name).is_none();
        stays_inside(target.as_ref(), parents(path).count())
            && !target.contains('\\')
            && target.split('/').map(fold).all(harmless)
    }

    fn seals<'a>(&self, path: &'a str) -> impl Iterator<Item = (&'a str, Seal)> {
        parents(path).chain([path]).filter_map(|part| {
            // Windows takes a backslash for a separator.
            let by_name = last_name(part).split('\\').find_map(|name| Seal::of_name(&fold(name)));
            let by_place = (!self.sealed.is_empty()).then(|| self.sealed.get(&fold_path(part)));
            Some((part, by_name.max(by_place.flatten().copied())?))
        })
    }

    /// Git takes any folder with these entries for a repository, and runs what its `config` names.
    /// The two sides are judged together, since each may hold a part.
    fn seal_repositories(&mut self, sides: [&Listing; 2]) {
        let mut signs: HashMap<String, HashSet<String>> = HashMap::new();
        for (path, _) in sides.into_iter().flat_map(Listing::iter) {
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
            let name = fold(name);
            if ["head", "objects", "refs", "commondir"].contains(&name.as_str()) {
                signs.entry(fold_path(folder)).or_default().insert(name);
            }
        }
        for (folder, names) in signs {
            let has = |name| names.contains(name);
            if !(has("head") && (has("commondir") || has("objects") && has("refs"))) {
                continue;
            }
            let at_top = [
                "head",
                "objects",
                "refs",
                "commondir",
                "config",
                "config.worktree",
                "hooks",
                "info",
            ];
            let paths =
                if folder.is_empty() { at_top.map(String::from).to_vec() } else { vec![folder] };
            self.sealed.extend(paths.into_iter().map(|path| (path, Seal::Git)));
        }
    }

    fn seal_trail(&mut self, root: &Path, start: &Path, seal: Seal) {
        for step in trail(start) {
            let Some(path) = step.strip_prefix(root).ok().and_then(Path::to_str) else { continue };
            if seal == Seal::Secret {
                self.unsafe_steps.insert(fold(last_name(path)));
                self.sealed.insert(fold_path(path), seal);
            } else {
                self.sealed.entry(fold_path(path)).or_insert(seal);
            }
        }
    }
}

pub(super) fn is_env(name: &str) -> bool {
    Seal::of_name(&fold(name)) == Some(Seal::Secret)
}

/// Every link met in opening an absolute path, and then its end or the first part that is missing.
fn trail(path: &Path) -> Vec<PathBuf> {
    const MAX_LINKS: usize = 40;
    let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut at, mut pending, mut trail) = (PathBuf::new(), steps(path), Vec::new());
    while let Some(name) = pending.pop().filter(|_| trail.len() <= MAX_LINKS) {
        if name == ".." {
            at.pop();
        } else if name != "." {
            at.push(name);
            match fs::read_link(&at) {
                Ok(target) => {
                    trail.push(at.clone());
                    at.pop();
                    pending.extend(steps(&target));
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                Err(_) => break,
            }
        }
    }
    trail.push(at);
    trail
}

/// One spelling for all that macOS or Windows, whose disks Linux may mount, take for the same name.
fn fold(name: &str) -> String {
    let name = name.split(':').next().unwrap_or(name);
    let mut folded = if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        let ignored = |it: &char| matches!(it, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
        name.chars().filter(|it| !ignored(it)).collect::<String>().to_uppercase().to_lowercase()
    };
    match folded.trim_end_matches(['.', ' ']).len() {
        0 => {}
        length => folded.truncate(length),
    }
    folded
}

fn fold_path(path: &str) -> String {
    path.split('/').map(fold).collect::<Vec<_>>().join("/")
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
