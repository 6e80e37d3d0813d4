//! Which folders may be a workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use crate::error::Hint;

/// Returns the folder's real path, unless it would hand a sandbox somebody's whole home.
pub(crate) fn check(folder: &Path) -> Result<PathBuf> {
    let shown = folder.display();
    let real =
        folder.canonicalize().with_context(|| format!("cannot open the workspace {shown}"))?;
    ensure!(real.is_dir(), "the workspace {shown} is not a folder");
    ensure!(real.to_str().is_some(), "the path of the workspace {shown} is not UTF-8");

    let real_path = |path: &Path| path.canonicalize().ok();
    let homes = crate::mounts::homes()?;
    let shelves: Vec<_> =
        ["/home", "/Users"].iter().filter_map(|it| real_path(it.as_ref())).collect();
    match refusal(&real, &homes, &shelves) {
        Some(what) => Err(anyhow!("{} cannot be a workspace: it {what}", real.display()))
            .hint("give --workspace the one project folder that the sandbox may see"),
        None => Ok(real),
    }
}

/// Every folder directly on one of the `shelves` is a home too.
fn refusal(folder: &Path, homes: &[PathBuf], shelves: &[PathBuf]) -> Option<&'static str> {
    let Some(parent) = folder.parent() else { return Some("is the root folder") };
    if homes.iter().any(|home| home == folder) || shelves.iter().any(|shelf| shelf == parent) {
        return Some("is a home folder");
    }
    homes.iter().chain(shelves).any(|it| it.starts_with(folder)).then_some("holds a home folder")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_and_every_home_are_refused_but_not_what_is_in_a_home() {
        let judge =
            |folder| refusal(Path::new(folder), &["/srv/people/ann".into()], &["/home".into()]);
        assert_eq!(judge("/"), Some("is the root folder"));
        assert_eq!(judge("/srv/people/ann"), Some("is a home folder"));
        assert_eq!(judge("/home/bob"), Some("is a home folder"));
        assert_eq!(judge("/home"), Some("holds a home folder"));
        assert_eq!(judge("/srv"), Some("holds a home folder"));
        assert_eq!(judge("/home/bob/project"), None);
        assert_eq!(judge("/srv/people/annex"), None);
    }

    #[test]
    fn a_link_is_judged_by_where_it_leads() {
        let scratch = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/", scratch.path().join("link")).unwrap();
        let error = check(&scratch.path().join("link")).unwrap_err();
        assert_eq!(error.to_string(), "/ cannot be a workspace: it is the root folder");
    }
}
