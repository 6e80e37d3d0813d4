//! Puts into the undo store what a transfer is about to destroy, and what it could not deliver.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::baseline::Content;
use super::changes::Changes;
use super::folder::Folder;
use super::listing::Stamp;
use super::spool::{MAX_BYTES, Spool};
use super::step::{Step, Steps};
use super::store::{Entry, MAX_SAVED, Occasion, Record, Shelf, Store, Version};

/// Where one transfer's records go, and what they say of it.
#[derive(Clone, Copy)]
pub(super) struct Saving<'a> {
    pub(super) store: &'a Store,
    pub(super) root: &'a Path,
    pub(super) source: &'a str,
    pub(super) occasion: Occasion,
}

impl Saving<'_> {
    /// Saves what the host has at each step. Takes out the steps that it could not make safe, each
    /// with the cause.
    pub(super) fn before(
        self,
        steps: &mut Steps,
        folder: &Folder,
    ) -> (Option<Shelf>, Vec<(String, Step, io::Error)>) {
        if steps.values().all(|step| step.leaves() == [None, None]) {
            return (None, Vec::new());
        }
        let size = |step: &Step| step.old.as_ref().map_or(0, |(_, Stamp(size, ..))| *size);
        let mut room = MAX_SAVED;
        let too_large = steps.extract_if(.., |_, step| !takes(&mut room, size(step)));
        let why = "more than 3 GiB would have to be saved first; move it away yourself";
        let mut unsafe_steps: Vec<_> =
            too_large.map(|(path, step)| (path, step, io::Error::other(why))).collect();

        let mut causes = BTreeMap::new();
        let mut record = Record::new(self.root, self.source, self.occasion);
        let sizes = steps.values().filter(|step| step.old.is_some()).map(size);
        let shelf = self.store.begin(sizes).and_then(|shelf| {
            for (path, step) in steps.iter() {
                match save_old(path, step, folder, &shelf) {
                    Ok(entry) => drop(record.entries.insert(path.clone(), entry)),
                    Err(error) => drop(causes.insert(path.clone(), error)),
                }
            }
            shelf.finish(&record)?;
            shelf.sync(&record).map(|()| shelf)
        });
        if let Err(error) = &shelf {
            // What only creates destroys nothing, and may be the only copy itself.
            let at_stake = steps.iter().filter(|(_, step)| step.leaves()[0].is_some());
            causes = at_stake
                .map(|(path, _)| (path.clone(), io::Error::other(error.to_string())))
                .collect();
        }
        for (path, cause) in causes {
            let why = format!("no copy could be saved in {}: {cause}", self.store.path().display());
            let error = io::Error::new(cause.kind(), why);
            unsafe_steps.extend(steps.remove(&path).map(|step| (path, step, error)));
        }
        (shelf.ok(), unsafe_steps)
    }

    /// Saves the versions that did not reach the host, and notes in the report where.
    pub(super) fn after(
        self,
        mut entries: BTreeMap<String, Entry>,
        spool: &Spool,
        changes: &mut Changes,
    ) {
        entries.retain(|_, entry| entry.has_leaf());
        if entries.is_empty() {
            return;
        }
        let mut files =
            Vec::from_iter(entries.keys().filter_map(|it| Some((it.clone(), spool.get(it)?.size))));
        let mut room = MAX_BYTES;
        for (path, _) in files.extract_if(.., |(_, size)| !takes(&mut room, *size)) {
            changes.fail(&path, "more than 2 GiB would have to be saved in the undo store");
            entries.remove(&path);
        }
        let mut record = Record::new(self.root, self.source, Occasion::Unapplied);
        record.entries = entries;
        let saved = self.store.begin(files.iter().map(|(_, size)| *size)).and_then(|shelf| {
            for (path, _) in &files {
                shelf.save(path, spool.read(path)?)?;
                changes.saved.insert(path.clone(), shelf.file(path).display().to_string());
            }
            shelf.finish(&record)
        });
        if let Err(error) = saved {
            let unsaved = record.entries.keys().filter(|path| !changes.saved.contains_key(*path));
            for path in unsaved.collect::<Vec<_>>() {
                changes.fail(path, &format!("cannot be saved in the undo store: {error}"));
            }
        }
    }
}

/// Whether there was room, which is then taken.
fn takes(room: &mut u64, size: u64) -> bool {
    room.checked_sub(size).inspect(|left| *room = *left).is_some()
}

fn save_old(path: &str, step: &Step, folder: &Folder, shelf: &Shelf) -> io::Result<Entry> {
    let version = |(content, stamp): &(Content, Stamp)| {
        if let Content::File { .. } = content {
            shelf.save(path, folder.read(path)?.0)?;
        }
        io::Result::Ok(Version {
            content: content.clone(),
            mode: folder.mode(path)?,
            modified_ns: stamp.1,
        })
    };
    let saved = step.old.as_ref().map(version).transpose()?;
    Ok(Entry { saved, instead: step.new.clone(), is_barred: false })
}
