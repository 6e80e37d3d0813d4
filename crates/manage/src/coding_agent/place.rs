//! Which folder an agent works on, and which instance is that folder's.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use host::Homes;
use model::record::Record;
use model::spec::InstanceName;
use report::Hint;
use sha2::{Digest, Sha256};

/// With a hyphen and the digest, this makes the longest name of an instance.
const READABLE_LENGTH: usize = 31;

/// The top of the repository that `folder` lies in, or with none the folder itself. A repository
/// of dot files, which holds a whole home, does not count.
pub(crate) fn repository(folder: &Path) -> Result<PathBuf> {
    let (folder, homes) = (workspace::check(folder)?, Homes::find()?);
    let mut above = folder.ancestors().take_while(|it| homes.too_wide(it).is_none());
    Ok(above.find(|it| it.join(".git").exists()).unwrap_or(&folder).to_owned())
}

/// Two clones often have one folder name, so a digest of the path tells them apart.
pub(crate) fn default_name(preset: &InstanceName, repository: &Path) -> Result<InstanceName> {
    let folder = repository.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = folder.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let readable = Vec::from_iter([preset.as_str()].into_iter().chain(words)).join("-");
    let readable = format!("{readable:.READABLE_LENGTH$}");
    let path = [preset.as_str().as_bytes(), repository.as_os_str().as_bytes()].concat();
    format!("{}-{:.8x}", readable.trim_end_matches('-'), Sha256::digest(path)).parse()
}

pub(super) fn ensure_same_agent(
    name: &InstanceName,
    record: &Record,
    preset: &InstanceName,
) -> Result<()> {
    if record.source.agent.as_ref().is_some_and(|agent| agent.preset == *preset) {
        return Ok(());
    }
    Err(anyhow!("the instance {name} exists, and is not one of `manage agent {preset}`")
        .hint("choose another --name; --reset would put the agent to work on its data"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_folder_has_a_name_of_its_own() {
        let name = |path: &str| default_name(&"codex".parse().unwrap(), path.as_ref()).unwrap();
        assert!(name("/src/My App_2").as_str().starts_with("codex-my-app-2-"));
        assert_ne!(name("/a/app"), name("/b/app"));
        assert_eq!(name("/src/項目").as_str().len(), "codex-".len() + 8);
        assert_eq!(name(&"/long".repeat(2).replace("g", &"g".repeat(99))).as_str().len(), 40);
    }

    #[test]
    fn a_folder_below_the_top_stands_for_its_repository() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap().join("top");
        std::fs::create_dir_all(top.join("a/b")).unwrap();
        assert_eq!(repository(&top.join("a/b")).unwrap(), top.join("a/b"));
        std::fs::write(top.join(".git"), "gitdir: elsewhere").unwrap();
        assert_eq!(repository(&top.join("a/b")).unwrap(), top);
    }
}
