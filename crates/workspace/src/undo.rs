//! Takes versions out of the undo store: `undo`, and `pull` from a sandbox that is gone.
//!
//! Either is a transfer like any other, with the store in the sandbox's place. So a file that has
//! changed meanwhile is a conflict, and what is replaced is saved in turn.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use report::{Hint, error};
use serde::Serialize;

use crate::branches::Branch;
use crate::changes::Changes;
use crate::git::Repository;
use crate::git::host_git::HostGit;
use crate::git::refs::{RefMove, short_name};
use crate::git::runner::Git;
use crate::host_side::{HostSide, PendingChanges};
use crate::receive::diff::{self, Detail};
use crate::store::{MovedRef, RecordDir, RecordKind, UndoEntry, UndoRecord, UndoStore};
use crate::tree::baseline::Content;
use crate::tree::buffer::FileBuffer;
use crate::tree::folder::HostFolder;
use crate::tree::listing::{Node, NodeKind, TreeListing, is_within};
use crate::tree::selection::Selection;
use crate::tree::times;

/// Saved versions that are ready to be applied.
pub struct Restoration {
    host: HostSide,
    pending: PendingChanges,
}

/// The records of one folder, the oldest first.
pub struct History {
    store: UndoStore,
    folder: PathBuf,
    records: Vec<(RecordDir, UndoRecord)>,
}

/// A record, for people.
#[derive(Serialize)]
pub struct TransferSummary {
    pub time: String,
    pub kind: &'static str,
    pub source: String,
    pub folder: PathBuf,
    pub paths: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<String>,
    /// Where its saved files lie.
    pub saved: PathBuf,
}

impl History {
    pub fn of(folder: &Path) -> Result<Self> {
        Self::in_store(UndoStore::of_user()?, folder)
    }

    /// Those of `folder` and the folders in it. Without any, those of the nearest folder above.
    pub(crate) fn in_store(store: UndoStore, folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().or_else(|_| path::absolute(folder))?;
        store.tidy().context("cannot read the undo store")?;
        let (mut records, mut others): (Vec<_>, Vec<_>) =
            store.records_after(0)?.into_iter().partition(|(_, it)| it.folder.starts_with(&folder));
        if records.is_empty() {
            let nearest =
                folder.ancestors().find(|it| others.iter().any(|(_, record)| record.folder == *it));
            others.retain(|(_, record)| Some(record.folder.as_path()) == nearest);
            records = others;
        }
        Ok(Self { store, folder, records })
    }

    /// The newest first.
    pub fn summaries(&self) -> Vec<TransferSummary> {
        self.records.iter().rev().map(|(dir, record)| summarise(dir, record)).collect()
    }

    /// Takes back the last transfer that has not been undone.
    pub async fn undo(&self) -> Result<(TransferSummary, Changes)> {
        let mut transfers = self.records.iter().filter(|(_, it)| it.kind == RecordKind::Transfer);
        let (dir, record) = transfers
            .rfind(|(dir, _)| !dir.is_undone())
            .ok_or_else(|| anyhow!("there is no transfer to undo in {}", self.folder.display()))
            .hint("`manage undo --list` shows what is saved")?;
        let entries = record.entries.iter().map(|(path, entry)| (path, (dir, entry))).collect();
        let Restoration { mut host, pending } =
            Restoration::new(&self.store, record, entries, None)?;
        let mut changes = host.apply(pending, RecordKind::Undo)?;
        for moved in branches(record) {
            if let Err(why) = move_back(&record.folder, moved, &mut changes).await {
                changes.fail(short_name(&moved.step.name), &error::describe(&why));
            }
        }
        // After a failure it stays open, so that the next `undo` retries. Retrying would not
        // resolve a conflict.
        if changes.failures.is_empty() {
            dir.mark_undone().context("cannot write to the undo store")?;
        }
        Ok((summarise(dir, record), changes))
    }
}

impl Restoration {
    /// The newest versions of `paths` that this sandbox could not deliver. `None` if it left none.
    pub fn of_sandbox(name: &str, paths: &[PathBuf]) -> Result<Option<Self>> {
        Self::in_store(&UndoStore::of_user()?, name, paths)
    }

    pub(crate) fn in_store(
        store: &UndoStore,
        name: &str,
        paths: &[PathBuf],
    ) -> Result<Option<Self>> {
        let mut records = store.records_after(0)?;
        records.retain(|(_, it)| it.source == name && it.kind == RecordKind::Unapplied);
        let Some((_, newest)) = records.last() else { return Ok(None) };
        let records = records.iter().filter(|(_, it)| it.folder == newest.folder);
        let mut entries: BTreeMap<_, _> = records
            .flat_map(|(dir, it)| it.entries.iter().map(move |(path, entry)| (path, (dir, entry))))
            .collect();
        entries.retain(|_, (_, entry)| !entry.is_barred);
        let selection = Selection::new(&newest.folder, paths)?;
        if paths.is_empty() || selection.0.iter().any(String::is_empty) {
            let folder = newest.folder.display();
            return Err(anyhow!(
                "only what {name} left in the undo store can be pulled, and by name"
            )
            .hint(format!("`manage undo --list {folder}` shows it")));
        }
        selection.require(|named| entries.keys().any(|path| is_within(path, named)))?;
        entries.retain(|path, _| selection.covers(path));
        Self::new(store, newest, entries, Some(&selection)).map(Some)
    }

    pub fn apply(mut self) -> Result<Changes> {
        self.host.apply(self.pending, RecordKind::Transfer)
    }

    /// Changes nothing. Calls `show` with what there is to say of each file.
    pub fn preview(
        mut self,
        detail: Detail,
        show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Changes> {
        let folder = HostFolder::open(&self.host.root)?;
        let plan = self.host.plan(self.pending, &folder)?;
        diff::show_each(&plan, &folder, detail, show)?;
        Ok(plan.forecast())
    }

    fn new(
        store: &UndoStore,
        record: &UndoRecord,
        entries: BTreeMap<&String, (&RecordDir, &UndoEntry)>,
        selection: Option<&Selection>,
    ) -> Result<Self> {
        let mut host = HostSide::new(record.folder.clone(), store.clone());
        host.set_sandbox_name(&record.source);
        let paths = entries.keys().map(|path| path.to_string()).collect();
        let folder = HostFolder::open(&host.root)?;
        let (mut listing, mut buffer) =
            (TreeListing::default(), FileBuffer::unlimited_in(store.path())?);
        for (path, (dir, entry)) in entries {
            // If the host has nothing at the path, restoring it can lose nothing, so that is no
            // conflict. A killed transfer can leave it so.
            let is_empty = entry.saved.is_some()
                && folder.mode(path).is_err_and(|it| it.kind() == ErrorKind::NotFound);
            host.baseline.agree(path, entry.instead.clone().filter(|_| !is_empty));
            let Some(version) = &entry.saved else { continue };
            let (kind, size) = match &version.content {
                Content::Link(target) => (NodeKind::Link(target.clone()), 0),
                Content::File { .. } => {
                    let file = dir.file(path);
                    let unreadable = || format!("cannot read {}", file.display());
                    let content = File::open(&file).with_context(unreadable)?;
                    let piece = buffer.add(path, content, version.mode).with_context(unreadable)?;
                    ensure!(
                        piece.content == version.content,
                        "{} has been changed",
                        file.display()
                    );
                    (NodeKind::File, piece.size)
                }
                Content::Folder | Content::Disputed => (NodeKind::Folder, 0),
            };
            listing.insert(
                path.clone(),
                Node::new(kind, version.mode & 0o777, size, version.modified_ns),
            );
        }
        let pending = host.accept(paths, listing, buffer, selection)?;
        Ok(Self { host, pending })
    }
}

/// Makes an instance's changes count as not pulled where their pull was undone after `time`.
/// Returns the time up to which that is done.
pub(crate) fn rewind(host: &mut HostSide, time: i64) -> Result<i64> {
    let records = host.store.records_after(time)?;
    let ours = records.iter().map(|(_, record)| record).filter(|it| {
        it.kind == RecordKind::Undo && it.source == host.source && it.folder == host.root
    });
    let baseline = &mut host.baseline;
    for (path, entry) in ours.flat_map(|record| &record.entries) {
        if baseline.content(path) == entry.content() {
            baseline.agree(path, entry.instead.clone());
        }
    }
    Ok(records.last().map_or(time, |(dir, _)| dir.id.time))
}

/// The refs below `refs/paddock` stay, so that no commit is lost.
fn branches(record: &UndoRecord) -> Vec<&MovedRef> {
    record.moved_refs.iter().filter(|it| it.step.name.starts_with("refs/heads/")).collect()
}

async fn move_back(root: &Path, moved: &MovedRef, changes: &mut Changes) -> Result<()> {
    let (RefMove { name, old, new }, repository) = (moved.step.clone(), moved.repository.clone());
    let Some(found) = Repository::at(&root.join(&repository)) else { return Ok(()) };
    let (git, short) = (HostGit::open(&found, root)?, short_name(&name).to_owned());
    let now = git.resolve(&name).await?;
    if now.is_none() || now == old {
        return Ok(());
    }
    if now != new {
        changes.conflicts.insert(short);
        return Ok(());
    }
    ensure!(!git.is_checked_out(&name).await?, "not moved back, since it is checked out");
    git.move_refs(&[RefMove { name, old: new, new: old.clone() }], "manage undo").await?;
    changes.branches.push(Branch { repository, name: short, tip: old, ..Branch::default() });
    Ok(())
}

fn summarise(dir: &RecordDir, record: &UndoRecord) -> TransferSummary {
    let kind = match record.kind {
        RecordKind::Transfer if dir.is_undone() => "undone",
        RecordKind::Transfer => "transfer",
        RecordKind::Undo => "undo",
        RecordKind::Unapplied => "unapplied",
    };
    let files_or_links = record.entries.iter().filter(|(_, entry)| entry.has_file_or_link());
    TransferSummary {
        time: humantime::format_rfc3339_seconds(times::at(dir.id.time)).to_string(),
        kind,
        source: record.source.clone(),
        folder: record.folder.clone(),
        paths: files_or_links.map(|(path, _)| path.clone()).collect(),
        branches: branches(record).iter().map(|it| short_name(&it.step.name).into()).collect(),
        saved: dir.files(),
    }
}
