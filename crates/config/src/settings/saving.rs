//! `allow --save`: adds hosts to `egress` in a settings file, and leaves every other byte alone.

mod edits;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use egress_policy::Hostname;
use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use model::spec::Spec;
use report::Hint;
use serde_yaml::Mapping;
use tempfile::NamedTempFile;

use super::file::SettingsFile;
use crate::parse::yaml;

const KEY: &str = "egress";

/// What a text says, to tell an edit that does its job from one that only looks right.
#[derive(PartialEq)]
struct Meaning {
    hosts: BTreeSet<Hostname>,
    lists: Vec<PathBuf>,
    other_settings: Mapping,
}

/// Returns the file that has them now.
pub fn save_hosts<'a>(spec: &'a Spec, hosts: &BTreeSet<Hostname>) -> Result<&'a Path> {
    let Some(path) = &spec.settings_file else {
        return Err(anyhow!("the instance has no settings file to save to")
            .hint("leave out --save, or start it with -f FILE"));
    };
    add_to(path, hosts).with_context(|| format!("cannot save to {}", path.display()))?;
    Ok(path)
}

fn add_to(path: &Path, hosts: &BTreeSet<Hostname>) -> Result<()> {
    // A link stays one.
    let path = &path.canonicalize()?;
    ensure!(path.is_file(), "it is not a regular file");
    SettingsFile::read(path)?;
    let bytes = fs::read(path)?;
    let (encoding, mark_length) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let (mark, content) = bytes.split_at(mark_length);
    let (text, _) = encoding.decode_without_bom_handling(content);
    let edited = with_hosts(&text, hosts)?;
    if edited == text {
        return Ok(());
    }
    let units = edited.encode_utf16();
    let content: Vec<u8> = match encoding {
        _ if encoding == UTF_8 => edited.as_bytes().into(),
        _ if encoding == UTF_16BE => units.flat_map(u16::to_be_bytes).collect(),
        _ => units.flat_map(u16::to_le_bytes).collect(),
    };
    replace(path, &bytes, &[mark, &content].concat())
}

fn with_hosts(text: &str, hosts: &BTreeSet<Hostname>) -> Result<String> {
    let mut wanted = Meaning::of(text).context("it has just changed; try again")?;
    // The reader takes a name without a dot for a mistake.
    let spell =
        |host: &Hostname| format!("{host}{}", if host.as_str().contains('.') { "" } else { "." });
    let names = Vec::from_iter(hosts.difference(&wanted.hosts).map(spell));
    if names.is_empty() {
        return Ok(text.to_owned());
    }
    wanted.hosts.extend(hosts.iter().cloned());
    let mut edits = edits::candidates(text, KEY, &names).into_iter();
    edits.find(|edited| Meaning::of(edited).as_ref() == Some(&wanted)).ok_or_else(|| {
        anyhow!("`{KEY}` cannot be changed as it is written without changing something else")
            .hint(format!("add {} to it by hand", names.join(", ")))
    })
}

fn replace(path: &Path, old: &[u8], new: &[u8]) -> Result<()> {
    let metadata = path.metadata()?;
    ensure!(!metadata.permissions().readonly(), "it is read-only");
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(new)?;
    fchown(&draft, Some(metadata.uid()), Some(metadata.gid())).context("its owner would change")?;
    draft.as_file().set_permissions(metadata.permissions())?;
    draft.as_file().sync_all()?;
    ensure!(fs::read(path)? == old, "it has just changed; try again");
    draft.persist(path)?;
    Ok(())
}

impl Meaning {
    fn of(text: &str) -> Option<Self> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut other_settings = yaml::from_str::<Option<Mapping>>(&text).ok()?.unwrap_or_default();
        other_settings.remove(KEY);
        let file = yaml::from_str::<Option<SettingsFile>>(&text).ok()?.unwrap_or_default();
        let entries = Vec::from_iter(file.egress.unwrap_or_default().0.into_iter().map(|it| it.0));
        Some(Self {
            hosts: entries.iter().flat_map(|entry| entry.names.clone()).collect(),
            lists: entries.into_iter().flat_map(|entry| entry.files).collect(),
            other_settings,
        })
    }
}
