//! The undo store: each version that a transfer would otherwise have destroyed or left behind.
//!
//! A record is a folder named `TIME-SIZE`, with the saved files under `files` and a `record.json`,
//! which is written last. This is a stored format.

mod bounds;
mod record;

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use report::Hint;

pub(super) use self::bounds::{MAX_SAVED, RecordId};
pub(super) use self::record::{MovedRef, RecordKind, UndoEntry, UndoRecord, Version};
use crate::tree::baseline::Content;
use crate::tree::times;

const RECORD_FILE: &str = "record.json";
/// Beside the record of a transfer that has been undone.
const UNDONE_FILE: &str = "undone";

#[derive(Clone)]
pub(super) struct UndoStore(PathBuf);

/// The folder of one record.
pub(super) struct RecordDir {
    pub(super) id: RecordId,
    pub(super) path: PathBuf,
}

impl UndoStore {
    pub(super) fn of_user() -> Result<Self> {
        let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let state = named.or_else(|| Some(env::home_dir()?.join(".local/state")));
        (state.context("HOME is not set").and_then(|it| Self::at(&it.join("paddock/undo"))))
            .hint("set XDG_STATE_HOME to a folder of your own")
    }

    pub(super) fn at(path: &Path) -> Result<Self> {
        let made = make_private(path)
            // This fails unless the folder is the user's own, and can be written.
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o700)))
            .and_then(|()| path.canonicalize());
        made.map(Self).with_context(|| format!("cannot make the undo store {}", path.display()))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Makes room for files of these sizes, and an empty record folder for them.
    pub(super) fn begin(&self, sizes: impl Iterator<Item = u64>) -> io::Result<RecordDir> {
        let mut id = RecordId::new(times::now(), sizes);
        let ids = self.ids()?;
        self.remove(bounds::excess(&ids, id));
        // The order of records holds even if the clock is set back.
        id.time = ids.last().map_or(id.time, |newest| id.time.max(newest.time + 1));
        loop {
            let dir = self.dir(id);
            match DirBuilder::new().mode(0o700).create(&dir.path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => id.time += 1,
                made => return made.map(|()| dir),
            }
        }
    }

    /// Drops what has grown too old.
    pub(super) fn tidy(&self) -> io::Result<()> {
        self.remove(bounds::excess(&self.ids()?, RecordId::new(times::now(), [].into_iter())));
        Ok(())
    }

    /// The finished records that were made after `time`, the oldest first.
    pub(super) fn records_after(&self, time: i64) -> Result<Vec<(RecordDir, UndoRecord)>> {
        let ids = self.ids().context("cannot read the undo store")?;
        let mut records = Vec::new();
        for dir in ids.into_iter().filter(|id| id.time > time).map(|id| self.dir(id)) {
            let file = dir.path.join(RECORD_FILE);
            let what = file.display().to_string();
            match fs::read(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // A power cut can leave it empty.
                Ok(json) if json.is_empty() => {}
                json => {
                    let json = json.with_context(|| format!("cannot read {what}"))?;
                    records.push((dir, UndoRecord::parse(&what, &json)?));
                }
            }
        }
        Ok(records)
    }

    fn ids(&self) -> io::Result<Vec<RecordId>> {
        // Somebody may have emptied the store while a session was open.
        make_private(&self.0)?;
        let names = fs::read_dir(&self.0)?.flatten().map(|entry| entry.file_name());
        let mut ids: Vec<_> = names.filter_map(|name| RecordId::parse(name.to_str()?)).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    fn dir(&self, id: RecordId) -> RecordDir {
        RecordDir { id, path: self.0.join(id.to_string()) }
    }

    fn remove(&self, ids: Vec<RecordId>) {
        for RecordDir { path, .. } in ids.into_iter().map(|id| self.dir(id)) {
            // Errors are ignored, as another transfer may be removing it too. `record.json` goes
            // first, so that a half-removed record is not read.
            let _ = fs::remove_file(path.join(RECORD_FILE));
            let _ = fs::remove_dir_all(path);
        }
    }
}

impl RecordDir {
    pub(super) fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    pub(super) fn file(&self, path: &str) -> PathBuf {
        self.files().join(path)
    }

    /// What is saved can be neither run nor read by others, whatever its mode was.
    pub(super) fn save(&self, path: &str, mut content: impl Read) -> io::Result<()> {
        let file = self.file(path);
        file.parent().map_or(Ok(()), make_private)?;
        let copied = io::copy(&mut content, &mut create_private(&file)?);
        copied.map(drop).inspect_err(|_| _ = fs::remove_file(&file))
    }

    pub(super) fn finish(&self, record: &UndoRecord) -> io::Result<()> {
        let unfinished = self.path.join("draft");
        io::Write::write_all(&mut create_private(&unfinished)?, &serde_json::to_vec(record)?)?;
        fs::rename(unfinished, self.path.join(RECORD_FILE))
    }

    /// Flushes the copies before the originals are replaced, or a power cut could lose both.
    pub(super) fn sync(&self, record: &UndoRecord) -> io::Result<()> {
        const FEW: usize = 32;
        let is_file = |entry: &UndoEntry| matches!(entry.content(), Some(Content::File { .. }));
        let files: Vec<_> = record.entries.iter().filter(|(_, entry)| is_file(entry)).collect();
        if files.len() > FEW {
            return host::linux::sync_disk(&self.path);
        }
        let record = (!files.is_empty()).then(|| self.path.join(RECORD_FILE));
        let mut files = files.iter().map(|(path, _)| self.file(path)).chain(record);
        files.try_for_each(|file| File::open(file)?.sync_all())
    }

    pub(super) fn is_undone(&self) -> bool {
        self.path.join(UNDONE_FILE).exists()
    }

    pub(super) fn mark_undone(&self) -> io::Result<()> {
        create_private(&self.path.join(UNDONE_FILE)).map(drop)
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn create_private(file: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(file)
}
