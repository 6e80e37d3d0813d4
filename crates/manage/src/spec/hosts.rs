//! Lists of hosts as users give them: names, comma-separated names, and `@FILE`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use egress_policy::{Allowlist, Hostname, ListItem};

use crate::text_file::{self, CURLY_QUOTES};

/// One flag, variable or list item.
#[derive(Debug, Clone, Default)]
pub(crate) struct Entry {
    names: Vec<Hostname>,
    files: Vec<PathBuf>,
}

/// The names that the entries stand for. A relative `@FILE` is looked for in `folder`.
pub(crate) fn expand<'a>(
    entries: impl IntoIterator<Item = &'a Entry>,
    folder: &Path,
) -> Result<BTreeSet<Hostname>> {
    let mut hosts = BTreeSet::new();
    for entry in entries {
        hosts.extend(entry.names.iter().cloned());
        for file in &entry.files {
            let path = folder.join(file);
            hosts.extend(from_lines(&text_file::read(&path)?, &path)?);
        }
    }
    Ok(hosts)
}

/// The files that [`expand`] reads.
pub(crate) fn files<'a>(
    entries: impl IntoIterator<Item = &'a Entry>,
    folder: &Path,
) -> BTreeSet<PathBuf> {
    let files = entries.into_iter().flat_map(|entry| &entry.files);
    files.flat_map(|file| std::path::absolute(folder.join(file))).collect()
}

/// One name a line; `#` starts a comment.
pub(crate) fn from_lines(text: &str, source: &Path) -> Result<BTreeSet<Hostname>> {
    let mut hosts = BTreeSet::new();
    for (number, line) in (1..).zip(text.lines()) {
        let names: Allowlist =
            line.parse().with_context(|| format!("{}:{number}", source.display()))?;
        hosts.extend(names.iter().cloned());
    }
    Ok(hosts)
}

impl FromStr for Entry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.starts_with(CURLY_QUOTES), "{text} has curly quotes; use straight ones");
        let mut entry = Self::default();
        for item in ListItem::split(text)? {
            match item {
                ListItem::Host(host) => entry.names.push(host),
                ListItem::File(file) => entry.files.push(file),
            }
        }
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_mixes_names_and_a_file_saved_on_windows() {
        let folder = tempfile::tempdir().unwrap();
        let file = "\u{feff}# reviewed\r\nB.example.com  # docs\r\n\r\nc.example.com.";
        std::fs::write(folder.path().join("hosts"), file).unwrap();
        let entry = "a.example.com, @hosts,".parse().unwrap();
        let hosts = expand([&entry], folder.path()).unwrap();
        let names: Vec<_> = hosts.iter().map(Hostname::as_str).collect();
        assert_eq!(names, ["a.example.com", "b.example.com", "c.example.com"]);
    }

    #[test]
    fn a_wrong_name_in_a_file_is_placed() {
        let error = from_lines("a.example.com\n*.example.com\n", Path::new("hosts")).unwrap_err();
        assert_eq!(error.to_string(), "hosts:2");
    }
}
