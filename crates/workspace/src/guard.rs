//! What must not go into a sandbox, and what must not come back because the host would act on it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use config::logins::{is_env_file, is_store_of_logins};
use config::{settings, stack};
use model::spec::Spec;
use serde::{Deserialize, Serialize};
use session_protocol::archive::stays_inside;
use wire::layout::WORKSPACE_DIR;

use super::folder::Folder;
use super::held::{is_run_unasked, leads_to_a_place};
use super::listing::{Kind, Listing, last_name, parents};
use super::masked::Concealed;
use super::spelling::{fold, fold_path, trail};
use crate::withheld::{self, Verdict, Withheld};

pub(super) struct Guard {
    root: PathBuf,
    withheld: Withheld,
    /// Folded paths that are off limits although their names are harmless.
    sealed: HashMap<String, Seal>,
    /// Folded paths that are held for review although their names are harmless.
    held: HashSet<String>,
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
        for file in spec.policy_files.iter().flat_map(path::absolute) {
            self.settings.extend(stack::override_files(&file));
            self.settings.insert(file);
        }
        self.secrets.extend(withheld::of_spec(spec).iter().flat_map(path::absolute));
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
    /// `links_aside` are those of the host's that its listing lacks.
    pub(super) fn new(
        root: &Path,
        [host, sandbox]: [&Listing; 2],
        links_aside: &[(String, String)],
        obeyed: &[PathBuf],
        reserved: &Reserved,
        withheld: Withheld,
    ) -> Self {
        let (sealed, held, unsafe_steps) = Default::default();
        let mut guard = Self { root: root.to_owned(), withheld, sealed, held, unsafe_steps };
        obeyed.iter().for_each(|path| guard.hold_trail(path));
        guard.seal_repositories([host, sandbox]);
        for (files, seal) in
            [(&reserved.settings, Seal::Settings), (&reserved.secrets, Seal::Secret)]
        {
            files.iter().for_each(|file| guard.seal_trail(file, seal));
        }
        guard.sealed.extend(reserved.mounted.iter().map(|path| (fold_path(path), Seal::Mounted)));
        let links: Vec<_> = host
            .iter()
            .filter_map(|(path, node)| match &node.kind {
                Kind::Link(target) => Some((path, target.as_str())),
                _ => None,
            })
            .chain(links_aside.iter().map(|(path, target)| (path.as_str(), target.as_str())))
            .collect();
        // A change to what `.env` or a hook points at would be a change to it.
        for (path, _) in &links {
            match guard.seal(path).map(|(_, seal)| seal) {
                Some(Seal::Git) if path.contains("/hooks") => guard.hold_trail(&root.join(path)),
                Some(seal) => guard.seal_trail(&root.join(path), seal),
                None if guard.holds(path, true).is_some() => guard.hold_trail(&root.join(path)),
                None => {}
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

    pub(super) fn repository_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        self.seal(path).filter(|(_, seal)| *seal == Seal::Git).map(|(part, _)| part)
    }

    /// Why `path` does not go in, if it does not.
    pub(super) fn keeps_out(&self, path: &str) -> Option<Seal> {
        self.seals(path).map(|(_, seal)| seal).max().filter(|seal| *seal >= Seal::Mounted)
    }

    /// The outermost part of `path` that the host's tools act on unasked.
    pub(super) fn holds<'a>(&self, path: &'a str, is_link: bool) -> Option<&'a str> {
        let by_name = parents(path).chain([path]).find(|part| {
            // Windows takes a backslash for a separator.
            let folded = fold_path(&part.replace('\\', "/"));
            let mut ends = parents(&folded).chain([folded.as_str()]).skip(parents(part).count());
            ends.any(|it| self.held.contains(it) || is_run_unasked(it))
        });
        by_name.or((is_link && leads_to_a_place(&fold(last_name(path)))).then_some(path))
    }

    pub(super) fn is_for_logins(&self, path: &str) -> bool {
        is_store_of_logins(path.as_ref())
    }

    /// What a sandbox may see of the host's file.
    pub(super) fn judge(&self, path: &str, file: &File) -> io::Result<Verdict> {
        self.withheld.judge_open(&self.root.join(path), file)
    }

    /// The host's file there, if a sandbox does not see it as it is.
    pub(super) fn concealed(&self, folder: &Folder, path: &str) -> Option<Concealed> {
        let (mut file, metadata) = folder.read(path).ok()?;
        match self.judge(path, &file).ok()? {
            Verdict::Pass => None,
            Verdict::Withhold(_) => Some(Concealed::Withheld),
            Verdict::Masked(masked) => {
                let mut whole = Vec::new();
                file.read_to_end(&mut whole).ok()?;
                Some(Concealed::Masked { whole, masked, mode: metadata.mode() })
            }
        }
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

    fn hold_trail(&mut self, start: &Path) {
        self.held.extend(self.trail_inside(start).iter().map(|path| fold_path(path)));
    }

    fn trail_inside(&self, start: &Path) -> Vec<String> {
        let inside = |step: PathBuf| Some(step.strip_prefix(&self.root).ok()?.to_str()?.to_owned());
        trail(start).into_iter().filter_map(inside).collect()
    }

    fn seal_trail(&mut self, start: &Path, seal: Seal) {
        for path in &self.trail_inside(start) {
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
