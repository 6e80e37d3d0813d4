//! Puts into the undo store what a transfer is about to destroy, and what it could not deliver.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::step::{ApplyStep, ApplySteps};
use crate::changes::Changes;
use crate::store::{
    MAX_SAVED, MovedRef, RecordDir, RecordKind, UndoEntry, UndoRecord, UndoStore, Version,
};
use crate::tree::baseline::Content;
use crate::tree::buffer::{FileBuffer, MAX_BYTES};
use crate::tree::folder::HostFolder;
use crate::tree::listing::Stamp;

/// Where one transfer's records go, and what they say of it.
#[derive(Clone, Copy)]
pub(crate) struct Backup<'a> {
    pub(crate) store: &'a UndoStore,
    pub(crate) root: &'a Path,
    pub(crate) source: &'a str,
    pub(crate) kind: RecordKind,
    pub(crate) moved_refs: &'a [MovedRef],
}

impl Backup<'_> {
    /// Saves what the host has at each step. Takes out the steps that it could not make safe, each
    /// with the cause.
    pub(crate) fn before(
        self,
        steps: &mut ApplySteps,
        folder: &HostFolder,
    ) -> (Option<RecordDir>, Vec<(String, ApplyStep, io::Error)>) {
        let has_files = steps.values().any(|step| step.files_or_links() != [None, None]);
        if !has_files && self.moved_refs.is_empty() {
            return (None, Vec::new());
        }
        let size = |step: &ApplyStep| step.old.as_ref().map_or(0, |(_, Stamp(size, ..))| *size);
        let mut room = MAX_SAVED;
        let too_large = steps.extract_if(.., |_, step| !takes(&mut room, size(step)));
        let why = "more than 3 GiB would have to be saved first; move it away yourself";
        let mut unsaved_steps: Vec<_> =
            too_large.map(|(path, step)| (path, step, io::Error::other(why))).collect();

        let mut causes = BTreeMap::new();
        let mut record = UndoRecord::new(self.root, self.source, self.kind);
        record.moved_refs = self.moved_refs.to_vec();
        let sizes = steps.values().filter(|step| step.old.is_some()).map(size);
        let dir = self.store.begin(sizes).and_then(|dir| {
            for (path, step) in steps.iter() {
                match save_old(path, step, folder, &dir) {
                    Ok(entry) => drop(record.entries.insert(path.clone(), entry)),
                    Err(error) => drop(causes.insert(path.clone(), error)),
                }
            }
            dir.finish(&record)?;
            dir.sync(&record).map(|()| dir)
        });
        if let Err(error) = &dir {
            // Steps that only create a file still go ahead: they need no backup, and the sandbox's
            // copy may be the only one.
            let at_stake = steps.iter().filter(|(_, step)| step.files_or_links()[0].is_some());
            causes = at_stake
                .map(|(path, _)| (path.clone(), io::Error::other(error.to_string())))
                .collect();
        }
        for (path, cause) in causes {
            let why = format!("no copy could be saved in {}: {cause}", self.store.path().display());
            let error = io::Error::new(cause.kind(), why);
            unsaved_steps.extend(steps.remove(&path).map(|step| (path, step, error)));
        }
        (dir.ok(), unsaved_steps)
    }

    /// Saves the versions that did not reach the host, and notes in the report where.
    pub(crate) fn after(
        self,
        mut entries: BTreeMap<String, UndoEntry>,
        buffer: &FileBuffer,
        changes: &mut Changes,
    ) {
        entries.retain(|_, entry| entry.has_file_or_link());
        if entries.is_empty() {
            return;
        }
        let mut files = Vec::from_iter(
            entries.keys().filter_map(|it| Some((it.clone(), buffer.get(it)?.size))),
        );
        let mut room = MAX_BYTES;
        for (path, _) in files.extract_if(.., |(_, size)| !takes(&mut room, *size)) {
            changes.fail(&path, "more than 2 GiB would have to be saved in the undo store");
            entries.remove(&path);
        }
        let mut record = UndoRecord::new(self.root, self.source, RecordKind::Unapplied);
        record.entries = entries;
        let saved = self.store.begin(files.iter().map(|(_, size)| *size)).and_then(|dir| {
            for (path, _) in &files {
                dir.save(path, buffer.read(path)?)?;
                changes.saved.insert(path.clone(), dir.file(path).display().to_string());
            }
            dir.finish(&record)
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

fn save_old(
    path: &str,
    step: &ApplyStep,
    folder: &HostFolder,
    dir: &RecordDir,
) -> io::Result<UndoEntry> {
    let version = |(content, stamp): &(Content, Stamp)| {
        if let Content::File { .. } = content {
            dir.save(path, folder.read(path)?.0)?;
        }
        io::Result::Ok(Version {
            content: content.clone(),
            mode: folder.mode(path)?,
            modified_ns: stamp.1,
        })
    };
    let saved = step.old.as_ref().map(version).transpose()?;
    Ok(UndoEntry { saved, instead: step.new.clone(), is_barred: false })
}
