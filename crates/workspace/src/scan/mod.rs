//! One walk over the host's folder: what it holds, and which of that git ignores.

pub(crate) mod ignore_rules;

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use tree_watch::Watch;
use walkdir::WalkDir;

use self::ignore_rules::{ENVIRONMENT_MARK, IgnoreRules, RulesCache};
use crate::git::{self, Repository};
use crate::guard;
use crate::tree::folder::{HostFolder, open_file};
use crate::tree::listing::{
    MAX_IGNORED_ENTRIES, Node, NodeKind, TreeListing, is_in_git, is_pending_file, last_name,
};

pub(crate) struct HostScan {
    pub(crate) root: PathBuf,
    pub(crate) listed_at: SystemTime,
    /// An ignored folder is in it, and what that holds is not.
    pub(crate) listing: TreeListing,
    pub(crate) ignore_rules: IgnoreRules,
    pub(crate) ignored: BTreeSet<String>,
    /// What git's settings make it run or obey.
    pub(crate) used_by_git: Vec<PathBuf>,
    /// The temporary files of a killed transfer.
    pub(crate) leftovers: Vec<String>,
    /// Each `.git` file whose repository cannot be sent along.
    pub(crate) unsendable_repositories: Vec<String>,
    unentered: Vec<String>,
    /// The real place of each file in a `.git` that was put together from a repository elsewhere.
    grafted: HashMap<String, PathBuf>,
}

/// How much of the folder matters.
#[derive(Clone, Copy)]
pub(crate) enum ScanExtent<'a> {
    Workspace,
    /// Only the folders that lead to these paths. The ignore rules of a repository above the root
    /// do not count.
    Towards(&'a BTreeSet<String>),
}

impl HostScan {
    pub(crate) fn of(
        root: &Path,
        ignore_rules: IgnoreRules,
        extent: ScanExtent,
        cache: &mut RulesCache,
        watch: &mut Watch,
    ) -> Result<Self> {
        watch.begin_scan(root);
        let mut this = Self {
            root: root.to_owned(),
            listed_at: SystemTime::now(),
            listing: TreeListing::default(),
            ignore_rules,
            ignored: BTreeSet::new(),
            used_by_git: Vec::new(),
            leftovers: Vec::new(),
            unsendable_repositories: Vec::new(),
            unentered: Vec::new(),
            grafted: HashMap::new(),
        };
        if let Some(around) = root.ancestors().skip(1).find_map(|it| repository_at(it, watch)) {
            let above = root.ancestors().skip(1).take_while(|it| it.starts_with(&around.tree));
            above.for_each(|it| watch.depend_on(&it.join(".gitignore")));
            this.used_by_git = around.used_by_git();
            if matches!(extent, ScanExtent::Workspace) {
                this.ignore_rules.add_repository(("", root), &around, cache);
            }
        }
        let mut pending = this
            .enter("", extent, cache, watch)
            .with_context(|| format!("cannot read the workspace {}", root.display()))?;
        while let Some(folder) = pending.pop() {
            match this.enter(&folder, extent, cache, watch) {
                Ok(folders) => pending.extend(folders),
                Err(error) => this.listing.insert(folder, unreadable(&error, watch)),
            }
        }
        watch.end_scan();
        Ok(this)
    }

    pub(crate) fn open(&self, folder: &HostFolder, path: &str) -> io::Result<(File, Metadata)> {
        match self.grafted.get(path) {
            Some(real) => open_file(rustix::fs::CWD, real),
            None => folder.read(path),
        }
    }

    /// Whether this is the `config` of a repository that lies elsewhere, and so may name a working
    /// tree that the sandbox lacks.
    pub(crate) fn is_grafted_config(&self, path: &str) -> bool {
        self.grafted.contains_key(path) && ["config", "config.worktree"].contains(&last_name(path))
    }

    /// The links in the folders that were not entered, each with its target.
    pub(crate) fn unlisted_links(&self) -> Vec<(String, String)> {
        let entries = self.unentered.iter().flat_map(|it| WalkDir::new(self.root.join(it)));
        let links =
            entries.take(MAX_IGNORED_ENTRIES).flatten().filter(|entry| entry.path_is_symlink());
        let described = links.filter_map(|link| {
            let path = link.path().strip_prefix(&self.root).ok()?.to_str()?.to_owned();
            Some((path, fs::read_link(link.path()).ok()?.to_string_lossy().into_owned()))
        });
        described.collect()
    }

    /// Adds all of a folder's entries, or none. Returns the folders among them to enter.
    fn enter(
        &mut self,
        folder: &str,
        extent: ScanExtent,
        cache: &mut RulesCache,
        watch: &mut Watch,
    ) -> io::Result<Vec<String>> {
        let real = self.root.join(folder);
        let mut entries = entries_of(&real, watch)?;
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        if !is_in_git(folder) {
            if entries.contains_key(".git") {
                let repository = repository_at(&real, watch);
                if let Some(repository) = &repository {
                    self.ignore_rules.add_repository((folder, &real), repository, cache);
                    self.used_by_git.extend(repository.used_by_git());
                }
                let is_away = repository.as_ref().is_none_or(|it| !it.lies_in(&self.root));
                if is_away
                    && entries[".git"].kind == NodeKind::File
                    && matches!(extent, ScanExtent::Workspace)
                {
                    repository.iter().flat_map(Repository::folders).for_each(|it| watch.folder(it));
                    match repository.and_then(|it| it.parts()) {
                        Some(parts) => {
                            entries.remove(".git");
                            self.graft(&format!("{prefix}.git"), parts, watch);
                        }
                        None => self.unsendable_repositories.push(format!("{prefix}.git")),
                    }
                }
            }
            // git does not follow a link here either.
            if entries.get(".gitignore").is_some_and(|node| node.kind == NodeKind::File) {
                let text = git::read(&real.join(".gitignore"));
                if text.is_none() {
                    watch.doubt();
                }
                let text = text.unwrap_or_default();
                self.ignore_rules.set_patterns(folder, text, cache);
            }
        }
        let mut folders = Vec::new();
        for (name, node) in entries {
            let (path, is_folder) = (format!("{prefix}{name}"), node.kind == NodeKind::Folder);
            if node.kind == NodeKind::File && is_pending_file(&name) {
                self.leftovers.push(path);
                continue;
            }
            if is_folder && extent.covers(&path) && is_environment(&real.join(&name), watch) {
                self.ignore_rules.add_environment(&path);
            }
            let is_ignored = self.ignore_rules.leaves_out(&path, is_folder).is_some();
            self.ignored.extend(is_ignored.then(|| path.clone()));
            if is_folder && !guard::is_env(&name) {
                let is_entered = !is_ignored && extent.covers(&path);
                if is_entered { &mut folders } else { &mut self.unentered }.push(path.clone());
            }
            self.listing.insert(path, node);
        }
        Ok(folders)
    }

    /// Lists a folder at `path` that holds `parts`.
    fn graft(&mut self, path: &str, parts: Vec<(String, PathBuf)>, watch: &mut Watch) {
        self.listing.insert(path.to_owned(), Node::FOLDER);
        let mut pending = Vec::from_iter(
            parts.into_iter().rev().map(|(name, real)| (format!("{path}/{name}"), real)),
        );
        while let Some((path, real)) = pending.pop() {
            let Ok(mut node) = node_at(&real, real.symlink_metadata(), watch) else { continue };
            if node.kind == NodeKind::Folder {
                match entries_of(&real, watch) {
                    Ok(entries) => pending.extend(
                        entries.into_keys().map(|name| (format!("{path}/{name}"), real.join(name))),
                    ),
                    Err(error) => node = unreadable(&error, watch),
                }
            }
            self.listing.insert(path.clone(), node);
            self.grafted.insert(path, real);
        }
    }
}

impl ScanExtent<'_> {
    fn covers(self, folder: &str) -> bool {
        let Self::Towards(paths) = self else { return true };
        let below = format!("{folder}/");
        // A hook may be a link to one of the paths.
        [".git", ".git/hooks"].contains(&folder)
            || paths.contains(folder)
            || paths.range(below.clone()..).next().is_some_and(|next| next.starts_with(&below))
    }
}

fn repository_at(tree: &Path, watch: &mut Watch) -> Option<Repository> {
    if watch.is_active() {
        Repository::sources(tree).iter().for_each(|it| watch.depend_on(it));
    }
    Repository::at(tree)
}

/// Such a folder is not entered, and so has no watch.
fn is_environment(folder: &Path, watch: &mut Watch) -> bool {
    let mark = folder.join(ENVIRONMENT_MARK);
    if !mark.exists() {
        return false;
    }
    watch.depend_on(&mark);
    mark.exists()
}

fn unreadable(error: &io::Error, watch: &mut Watch) -> Node {
    if error.kind() != ErrorKind::PermissionDenied {
        watch.doubt();
    }
    Node::UNREADABLE
}

fn node_at(path: &Path, found: io::Result<Metadata>, watch: &mut Watch) -> io::Result<Node> {
    let found = found?;
    watch.entry(path, &found);
    Node::of_file(path, &found)
}

fn entries_of(folder: &Path, watch: &mut Watch) -> io::Result<HashMap<String, Node>> {
    watch.folder(folder);
    let mut found = HashMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match node_at(&entry.path(), entry.metadata(), watch) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            node => drop(found.insert(entry.file_name().to_string_lossy().into_owned(), node?)),
        }
    }
    Ok(found)
}
