//! Both sides' files at one moment, and the repositories that both have.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;

use crate::git::Repository;
use crate::guard::Guard;
use crate::host_side::HostSide;
use crate::scan::HostScan;
use crate::tree::baseline::{Baseline, Content, TransferSide};
use crate::tree::folder::HostFolder;
use crate::tree::listing::{TreeListing, is_in_git, is_index, is_within, last_name, parents};

pub(super) struct Sides {
    pub(super) scan: HostScan,
    pub(super) guard: Guard,
    pub(super) folder: HostFolder,
    pub(super) sandbox: Arc<TreeListing>,
    /// The sandbox's paths that may have changed, as the transfer began.
    pub(super) touched: BTreeSet<String>,
}

/// One repository. Its paths are from the workspace's top.
pub(super) struct Place {
    pub(super) repository: Repository,
    pub(super) folder: String,
    /// Where the sandbox has its `HEAD`.
    pub(super) git_folder: String,
}

impl Sides {
    pub(super) fn of(host: &mut HostSide, sandbox: Arc<TreeListing>) -> Result<Self> {
        let scan = host.scan()?;
        let guard = host.guard(&scan, &TreeListing::default(), false);
        let touched = host.baseline.touched(TransferSide::Sandbox, &sandbox);
        Ok(Self { scan, guard, folder: HostFolder::open(&host.root)?, sandbox, touched })
    }

    /// The outermost first. Of several working trees of one repository, only the first counts.
    pub(super) fn places(&self) -> Vec<Place> {
        let marks = self.scan.listing.iter().map(|(path, _)| path);
        let mut marks = Vec::from_iter(marks.filter(|path| last_name(path) == ".git"));
        marks.sort_by_key(|path| (parents(path).count(), *path));
        let mut seen = HashSet::new();
        let places = marks.into_iter().filter_map(|mark| self.place(mark));
        places.filter(|it| seen.insert(it.repository.shared_folder().to_owned())).collect()
    }

    /// Whether git in the sandbox has done more in this folder than to refresh its index.
    pub(super) fn has_git_work(&self, folder: &str) -> bool {
        self.touched_in(folder).any(|path| !is_index(path))
    }

    pub(super) fn touched_in(&self, folder: &str) -> impl Iterator<Item = &String> {
        self.touched.iter().filter(move |path| is_within(path, folder))
    }

    /// Whether the path is one of the working tree's that may travel as a file.
    pub(super) fn travels(&self, path: &str) -> bool {
        let is_folder = self.scan.listing.is_folder(path) || self.sandbox.is_folder(path);
        !is_in_git(path)
            && self.scan.ignore_rules.leaves_out(path, is_folder).is_none()
            && self.guard.keeps_out(path).is_none()
    }

    /// What the host has there, unless that has changed since it was listed, or cannot be read.
    pub(super) fn on_host(&self, path: &str) -> Option<Option<Content>> {
        let found = self.folder.look(path).ok()?;
        if found.as_ref().map(|it| it.stamp) != self.scan.listing.stamp(path) {
            return None;
        }
        found.map_or(Some(None), |it| it.content.map(Some))
    }

    pub(super) fn has_host_changed(&self, path: &str, baseline: &Baseline) -> bool {
        if baseline.stamp(TransferSide::Host, path) == self.scan.listing.stamp(path) {
            return false;
        }
        let agreed = baseline.content(path);
        match self.guard.concealed(&self.folder, path) {
            Some(concealed) => !concealed.is_seen_as(agreed),
            None => self.on_host(path).is_none_or(|content| content.as_ref() != agreed),
        }
    }

    pub(super) fn has_sandbox_changed(&self, path: &str, baseline: &Baseline) -> bool {
        baseline.stamp(TransferSide::Sandbox, path) != self.sandbox.stamp(path)
    }

    fn place(&self, mark: &str) -> Option<Place> {
        let (root, folder) = (&self.scan.root, parents(mark).next_back().unwrap_or_default());
        let repository = Repository::at(&root.join(folder)).filter(|it| it.goes_in_whole(root))?;
        let git_folder = match self.scan.listing.is_folder(mark) {
            true => mark.to_owned(),
            false => repository.shared_folder().strip_prefix(root).ok()?.to_str()?.to_owned(),
        };
        let head = format!("{git_folder}/HEAD");
        let is_on_both = self.scan.listing.is_file(&head) && self.sandbox.is_file(&head);
        // A sandbox can make a repository in the place of one that was kept from it.
        let goes_in = self.guard.keeps_out(&head).is_none()
            && self.guard.concealed(&self.folder, &head).is_none();
        (is_on_both && goes_in && !is_in_git(folder)).then(|| Place {
            repository,
            folder: folder.to_owned(),
            git_folder,
        })
    }
}

impl Place {
    /// What git's paths lack to be the workspace's.
    pub(super) fn prefix(&self) -> String {
        if self.folder.is_empty() { String::new() } else { format!("{}/", self.folder) }
    }

    /// The `.git` that its files lie in, which for a submodule is the superproject's.
    pub(super) fn outer_git_folder(&self) -> &str {
        let outer = parents(&self.git_folder).find(|it| last_name(it) == ".git");
        outer.unwrap_or(&self.git_folder)
    }

    pub(super) fn git_file(&self, name: &str) -> String {
        format!("{}/{name}", self.git_folder)
    }
}
