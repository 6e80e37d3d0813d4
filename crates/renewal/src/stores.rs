//! Files that make sense only together. A mix of two versions of them would be corrupt.

use std::path::Path;

use crate::Name;

/// What SQLite and DuckDB add to a database's name, for the file that holds its latest changes.
const JOURNALS: [&str; 3] = ["-wal", "-journal", ".wal"];
/// What marks the folder of git, PostgreSQL, MySQL, MongoDB, and LevelDB or RocksDB.
const MARKS: [&[&str]; 5] =
    [&["HEAD", "objects"], &["PG_VERSION"], &["ibdata1"], &["WiredTiger"], &["CURRENT", "LOCK"]];

pub(crate) fn is_store(folder: &Path) -> bool {
    MARKS.iter().any(|names| names.iter().all(|name| folder.join(name).symlink_metadata().is_ok()))
}

/// The database that `name` would be part of, then the names that its journals would have.
pub(crate) fn with_journals(name: &Name) -> Option<Vec<Name>> {
    let text = String::from(name.clone());
    let main = JOURNALS.iter().find_map(|end| text.strip_suffix(end)).unwrap_or(&text);
    [""].iter().chain(&JOURNALS).map(|end| Name::try_from(format!("{main}{end}")).ok()).collect()
}
