//! Compares the volume with the listings, and changes nothing.
//!
//! It descends only into what it has seen to be a folder, so no link is ever followed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use crate::apply::{Action, MergeStep, STAGING};
use crate::look::FoundInVolume;
use crate::{Item, Job, Listing, Name, Report, Winner};

pub(crate) fn steps(job: &Job) -> Result<(Vec<MergeStep>, Report)> {
    let mut children: BTreeMap<&Path, BTreeSet<&Name>> = BTreeMap::new();
    for name in job.earlier.iter().chain([&job.new]).flat_map(Listing::keys) {
        children.entry(name.path().parent().unwrap_or(Path::new(""))).or_default().insert(name);
    }
    let has_files = job.new.values().any(|item| !item.is_folder());
    // A folder of data that was taken out of the build may be needed all the more.
    let removal =
        if has_files || job.winner == Winner::Image { Action::Remove } else { Action::SetAside };
    let mut merge = Merge { job, children, removal, steps: Vec::new(), report: Report::default() };
    let top = Path::new("");
    if job.is_apps_store(top) {
        let mut names = BTreeSet::from_iter(job.entries(top).context("cannot read the volume")?);
        names.extend(job.new.keys().filter(|name| name.path().parent() == Some(top)).cloned());
        merge.conflict_as_one(&Vec::from_iter(names), has_files);
    } else {
        merge.folder(top)?;
    }
    Ok((merge.steps, merge.report))
}

struct Merge<'a> {
    job: &'a Job,
    /// What any listing has in each folder.
    children: BTreeMap<&'a Path, BTreeSet<&'a Name>>,
    /// For a file that the new image lacks.
    removal: Action,
    steps: Vec<MergeStep>,
    report: Report,
}

impl Merge<'_> {
    /// Returns how many of the folder's entries will be removed.
    fn folder(&mut self, path: &Path) -> Result<usize> {
        let (mut removed, mut databases) = (0, BTreeSet::new());
        for name in self.children.remove(path).unwrap_or_default() {
            if self.job.spared.contains(name) || name.path() == Path::new(STAGING) {
                continue;
            }
            if let Some(files) = self.job.apps_database(name) {
                if databases.insert(files[0].clone()) {
                    self.conflict_as_one(&files, self.job.new.contains_key(&files[0]));
                }
                continue;
            }
            match self.job.look_at(name) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.report.refused.push(name.clone());
                }
                found => {
                    let found = found.with_context(|| format!("cannot read {:?}", name.path()))?;
                    removed += usize::from(self.entry(name, found)?);
                }
            }
        }
        Ok(removed)
    }

    /// Returns whether what is there will be removed.
    fn entry(&mut self, name: &Name, found: FoundInVolume) -> Result<bool> {
        let new = self.job.new.get(name);
        let item = match found {
            FoundInVolume::Listed(Item::Folder { .. }) if self.job.is_apps_store(name.path()) => {
                return Ok(self.conflict(name));
            }
            FoundInVolume::Listed(item) => item,
            FoundInVolume::Written => return Ok(self.conflict(name)),
            FoundInVolume::Nothing => {
                if new.is_some_and(|new| self.stays_deleted(name, new)) {
                    self.report.missing.extend(self.has_changed(name).then(|| name.clone()));
                } else {
                    self.add(name);
                }
                return Ok(false);
            }
        };
        let emptied = if item.is_folder() { self.folder(name.path())? } else { 0 };
        match new {
            Some(new) if new.has_content_of(&item) => {
                let mode = self.mode(name, &item, new).filter(|mode| Some(*mode) != item.mode());
                mode.into_iter().for_each(|mode| self.push(name, Action::SetMode(mode)));
                return Ok(false);
            }
            Some(new) if !new.is_folder() && !item.is_folder() => {
                self.push(name, Action::Put(self.mode(name, &item, new)));
                return Ok(false);
            }
            _ if !item.is_folder() => self.push(name, self.removal),
            _ if self.job.entries(name.path()).is_ok_and(|all| all.len() == emptied) => {
                self.push(name, Action::RemoveFolder)
            }
            _ => return Ok(self.conflict(name)),
        }
        self.add(name);
        Ok(new.is_none())
    }

    /// The app's own is at `name`. Returns false, since something stays there either way.
    fn conflict(&mut self, name: &Name) -> bool {
        match self.job.winner {
            _ if !self.job.new.contains_key(name) => {}
            Winner::App => self.report.kept.extend(self.has_changed(name).then(|| name.clone())),
            Winner::Image => {
                self.push(name, Action::SetAside);
                self.add(name);
            }
        }
        false
    }

    /// All of `files` go one way. `is_contested` says whether the new image has such a thing.
    fn conflict_as_one(&mut self, files: &[Name], is_contested: bool) {
        if !is_contested {
            return;
        }
        if self.job.winner == Winner::App {
            let differs = |name: &&Name| self.job.new.contains_key(name) && self.has_changed(name);
            let kept: Vec<_> = files.iter().filter(differs).cloned().collect();
            return self.report.kept.extend(kept);
        }
        for name in files {
            if fs::symlink_metadata(self.job.volume.join(name.path())).is_ok() {
                self.push(name, Action::SetAside);
            }
        }
        files.iter().for_each(|name| self.add(name));
    }

    /// Copies all that the new image has at and below `name`.
    fn add(&mut self, name: &Name) {
        for (name, item) in subtree(&self.job.new, name) {
            match item {
                Item::Folder { mode } => self.push(name, Action::MakeFolder(*mode)),
                other => self.push(name, Action::Put(other.mode())),
            }
        }
    }

    /// A job that was killed leaves a path empty only if the listings disagree on its kind.
    fn stays_deleted(&self, name: &Name, new: &Item) -> bool {
        let had_it = |listing: &Listing| {
            listing.get(name).is_some_and(|old| old.is_folder() == new.is_folder())
        };
        let Job { winner, earlier, .. } = self.job;
        *winner == Winner::App && !earlier.is_empty() && earlier.iter().all(had_it)
    }

    fn has_changed(&self, name: &Name) -> bool {
        let Job { is_guess, earlier, new, .. } = self.job;
        let differs = |old: &Listing| subtree(old, name).ne(subtree(new, name));
        *is_guess || earlier.is_empty() || earlier.iter().any(differs)
    }

    /// The new image's mode, unless the app has chosen one.
    fn mode(&self, name: &Name, found: &Item, new: &Item) -> Option<u32> {
        let mut earlier = self.job.earlier.iter().filter_map(|listing| listing.get(name));
        let is_listed = earlier.any(|old| old.mode() == found.mode());
        let wanted = new.mode()?;
        Some(found.mode().filter(|_| !is_listed).unwrap_or(wanted))
    }

    fn push(&mut self, name: &Name, action: Action) {
        self.steps.push(MergeStep { name: name.clone(), action });
    }
}

/// Each folder comes before what it holds.
fn subtree<'a>(listing: &'a Listing, top: &Name) -> impl Iterator<Item = (&'a Name, &'a Item)> {
    listing.range(top..).take_while(|(name, _)| name.path().starts_with(top.path()))
}
