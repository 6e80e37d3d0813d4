//! What must not go into a sandbox, and what must not come back because the host would act on it.

mod held;
pub(crate) mod masked;
pub mod mounts;
pub(crate) mod root;
mod spelling;
pub mod withheld;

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

use self::held::{is_run_unasked, leads_to_a_place};
use self::masked::Concealed;
use self::spelling::{fold, fold_path, link_chain};
use self::withheld::{FileVerdict, Withheld};
use crate::tree::folder::HostFolder;
use crate::tree::listing::{NodeKind, TreeListing, last_name, parents};

pub(crate) struct Guard {
    root: PathBuf,
    withheld: Withheld,
    /// Folded paths that are off limits although their names are harmless.
    protected: HashMap<String, Protection>,
    /// Folded paths that are held for review although their names are harmless.
    held: HashSet<String>,
    /// Folded names of secrets and of links that lead out, which a new link's target may not
    /// contain. Names are compared, not resolved paths, since the links of a chain can arrive in
    /// any order and over several pulls.
    unsafe_link_names: HashSet<String>,
}

/// The operator's own files, which are protected whatever their names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ProtectedPaths {
    pub(crate) settings: BTreeSet<PathBuf>,
    pub(crate) secrets: BTreeSet<PathBuf>,
    /// The paths in the workspace at which something is mounted read-only.
    mounted: BTreeSet<String>,
}

/// Why a path never comes back. Where several apply, the variant that is declared last wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    Git,
    Settings,
    Mounted,
    Secret,
}

impl ProtectedPaths {
    pub(crate) fn add(&mut self, spec: &Spec) {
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
    pub(crate) fn add_settings_of(&mut self, folder: &Path) {
        self.settings.extend(settings::granting_files(folder));
        self.secrets.extend(settings::password_files(folder));
    }
}

impl Protection {
    pub(crate) fn reason(self) -> &'static str {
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
    /// `unlisted_links` are the links in the host's ignored folders, each with its target.
    pub(crate) fn new(
        root: &Path,
        [host, sandbox]: [&TreeListing; 2],
        unlisted_links: &[(String, String)],
        used_by_git: &[PathBuf],
        reserved: &ProtectedPaths,
        withheld: Withheld,
    ) -> Self {
        let (protected, held, unsafe_link_names) = Default::default();
        let mut guard =
            Self { root: root.to_owned(), withheld, protected, held, unsafe_link_names };
        used_by_git.iter().for_each(|path| guard.hold_chain(path));
        guard.protect_repositories([host, sandbox]);
        for (files, protection) in
            [(&reserved.settings, Protection::Settings), (&reserved.secrets, Protection::Secret)]
        {
            files.iter().for_each(|file| guard.protect_chain(file, protection));
        }
        guard
            .protected
            .extend(reserved.mounted.iter().map(|path| (fold_path(path), Protection::Mounted)));
        let links: Vec<_> = host
            .iter()
            .filter_map(|(path, node)| match &node.kind {
                NodeKind::Link(target) => Some((path, target.as_str())),
                _ => None,
            })
            .chain(unlisted_links.iter().map(|(path, target)| (path.as_str(), target.as_str())))
            .collect();
        // A change to what `.env` or a hook points at would be a change to it.
        for (path, _) in &links {
            match guard.protection(path).map(|(_, protection)| protection) {
                Some(Protection::Git) if path.contains("/hooks") => {
                    guard.hold_chain(&root.join(path))
                }
                Some(protection) => guard.protect_chain(&root.join(path), protection),
                None if guard.holds(path, true).is_some() => guard.hold_chain(&root.join(path)),
                None => {}
            }
        }
        loop {
            let leading_out =
                links.iter().filter(|(path, target)| !guard.allows_link(path, target));
            let names: Vec<_> = leading_out.map(|(path, _)| fold(last_name(path))).collect();
            let before = guard.unsafe_link_names.len();
            guard.unsafe_link_names.extend(names);
            if guard.unsafe_link_names.len() == before {
                return guard;
            }
        }
    }

    /// The outermost part of `path` that is off limits.
    pub(crate) fn protection<'a>(&self, path: &'a str) -> Option<(&'a str, Protection)> {
        self.protections(path).next()
    }

    pub(crate) fn repository_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        self.protection(path)
            .filter(|(_, protection)| *protection == Protection::Git)
            .map(|(part, _)| part)
    }

    /// Why `path` does not go in, if it does not.
    pub(crate) fn keeps_out(&self, path: &str) -> Option<Protection> {
        self.protections(path)
            .map(|(_, protection)| protection)
            .max()
            .filter(|protection| *protection >= Protection::Mounted)
    }

    /// The outermost part of `path` that the host's tools act on unasked.
    pub(crate) fn holds<'a>(&self, path: &'a str, is_link: bool) -> Option<&'a str> {
        let by_name = parents(path).chain([path]).find(|part| {
            // Windows takes a backslash for a separator.
            let folded = fold_path(&part.replace('\\', "/"));
            let mut ends = parents(&folded).chain([folded.as_str()]).skip(parents(part).count());
            ends.any(|it| self.held.contains(it) || is_run_unasked(it))
        });
        by_name.or((is_link && leads_to_a_place(&fold(last_name(path)))).then_some(path))
    }

    pub(crate) fn is_for_logins(&self, path: &str) -> bool {
        is_store_of_logins(path.as_ref())
    }

    /// What a sandbox may see of the host's file.
    pub(crate) fn judge(&self, path: &str, file: &File) -> io::Result<FileVerdict> {
        self.withheld.judge_open(&self.root.join(path), file)
    }

    /// The host's file there, if a sandbox does not see it as it is.
    pub(crate) fn concealed(&self, folder: &HostFolder, path: &str) -> Option<Concealed> {
        let (mut file, metadata) = folder.read(path).ok()?;
        match self.judge(path, &file).ok()? {
            FileVerdict::Pass => None,
            FileVerdict::Withhold(_) => Some(Concealed::Withheld),
            FileVerdict::Masked(masked) => {
                let mut whole = Vec::new();
                file.read_to_end(&mut whole).ok()?;
                Some(Concealed::Masked { whole, masked, mode: metadata.mode() })
            }
        }
    }

    pub(crate) fn allows_link(&self, path: &str, target: &str) -> bool {
        let harmless = |name: String| {
            !self.unsafe_link_names.contains(&name) && Protection::of_name(&name).is_none()
        };
        stays_inside(target.as_ref(), parents(path).count())
            && !target.contains('\\')
            && target.split('/').map(fold).all(harmless)
    }

    fn protections<'a>(&self, path: &'a str) -> impl Iterator<Item = (&'a str, Protection)> {
        parents(path).chain([path]).filter_map(|part| {
            // Windows takes a backslash for a separator.
            let by_name =
                last_name(part).split('\\').find_map(|name| Protection::of_name(&fold(name)));
            let by_place =
                (!self.protected.is_empty()).then(|| self.protected.get(&fold_path(part)));
            Some((part, by_name.max(by_place.flatten().copied())?))
        })
    }

    /// Git takes any folder with these entries for a repository, and runs what its `config` names.
    /// The two sides are judged together, since each may hold a part.
    fn protect_repositories(&mut self, sides: [&TreeListing; 2]) {
        let mut signs: HashMap<String, HashSet<String>> = HashMap::new();
        for (path, _) in sides.into_iter().flat_map(TreeListing::iter) {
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
            self.protected.extend(paths.into_iter().map(|path| (path, Protection::Git)));
        }
    }

    fn hold_chain(&mut self, start: &Path) {
        self.held.extend(self.chain_inside(start).iter().map(|path| fold_path(path)));
    }

    fn chain_inside(&self, start: &Path) -> Vec<String> {
        let inside = |step: PathBuf| Some(step.strip_prefix(&self.root).ok()?.to_str()?.to_owned());
        link_chain(start).into_iter().filter_map(inside).collect()
    }

    fn protect_chain(&mut self, start: &Path, protection: Protection) {
        for path in &self.chain_inside(start) {
            if protection == Protection::Secret {
                self.unsafe_link_names.insert(fold(last_name(path)));
                self.protected.insert(fold_path(path), protection);
            } else {
                self.protected.entry(fold_path(path)).or_insert(protection);
            }
        }
    }
}

pub(crate) fn is_env(name: &str) -> bool {
    Protection::of_name(&fold(name)) == Some(Protection::Secret)
}
