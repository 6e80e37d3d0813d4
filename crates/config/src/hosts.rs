//! Lists of hosts as users give them: names, comma-separated names, and `@FILE`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use egress_policy::{Hostname, ListItem};

use crate::text_file::{self, CURLY_QUOTES};

/// One flag, variable or list item.
#[derive(Debug, Clone, Default)]
pub struct HostEntry {
    pub names: Vec<Hostname>,
    pub files: Vec<PathBuf>,
}

/// The names that the entries stand for. A relative `@FILE` is looked for in `folder`.
pub fn expand<'a>(
    entries: impl IntoIterator<Item = &'a HostEntry>,
    folder: &Path,
) -> Result<BTreeSet<Hostname>> {
    let mut hosts = BTreeSet::new();
    for entry in entries {
        for name in &entry.names {
            let path = folder.join(name.as_str());
            let is_list = path.is_file() && from_file(&path).is_ok_and(|hosts| !hosts.is_empty());
            ensure!(!is_list, is_a_file(name.as_str()));
            hosts.insert(name.clone());
        }
        for file in &entry.files {
            hosts.extend(from_file(&folder.join(file))?);
        }
    }
    Ok(hosts)
}

/// The files that [`expand`] reads.
pub fn files<'a>(
    entries: impl IntoIterator<Item = &'a HostEntry>,
    folder: &Path,
) -> BTreeSet<PathBuf> {
    let files = entries.into_iter().flat_map(|entry| &entry.files);
    files.flat_map(|file| std::path::absolute(folder.join(file))).collect()
}

/// One host, as a user types it.
pub fn one(text: &str) -> Result<Hostname> {
    check_meaning(text.trim())?;
    Ok(Hostname::typed(text.trim())?)
}

/// A list that a user wrote, in which `#` starts a comment.
fn from_file(path: &Path) -> Result<BTreeSet<Hostname>> {
    let mut hosts = BTreeSet::new();
    for (number, line) in (1..).zip(text_file::read(path)?.lines()) {
        let read =
            line.split('#').next().unwrap_or_default().parse().and_then(|entry: HostEntry| {
                ensure!(entry.files.is_empty(), "a file of hosts cannot name another file");
                Ok(entry.names)
            });
        hosts.extend(read.with_context(|| format!("{}:{number}", path.display()))?);
    }
    Ok(hosts)
}

fn is_a_file(word: &str) -> String {
    format!("{word:?} is a file and not a host; to read the hosts in it, write @{word}")
}

/// Refuses what would pass for a host's name though it means something else.
fn check_meaning(word: &str) -> Result<()> {
    let is_path = ["./", "../", "/", "~/"].iter().any(|start| word.starts_with(start));
    ensure!(!is_path && !word.ends_with(".txt") || word.contains("//"), is_a_file(word));
    ensure!(
        word.contains('.') || Hostname::typed(word).is_err(),
        "{word:?} is not a full host name, and no word stands for all hosts; list each exact name, \
         such as api.example.com, or a file as @FILE (a name that has no dot ends with one)"
    );
    Ok(())
}

impl FromStr for HostEntry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.starts_with(CURLY_QUOTES), "{text} has curly quotes; use straight ones");
        let mut entry = Self::default();
        if ["none", "no", "off", "false"].contains(&text.trim().to_ascii_lowercase().as_str()) {
            return Ok(entry);
        }
        ListItem::words(text).filter(|word| !word.starts_with('@')).try_for_each(check_meaning)?;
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
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a.example.com\n*.example.com\n").unwrap();
        let error = from_file(file.path()).unwrap_err();
        assert_eq!(error.to_string(), format!("{}:2", file.path().display()));
    }
}
