//! Which folders may be a workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use host::Homes;
use report::Hint;

/// Returns the folder's real path, unless it would hand a sandbox somebody's whole home.
pub fn check(folder: &Path) -> Result<PathBuf> {
    let label = folder.display();
    let real =
        folder.canonicalize().with_context(|| format!("cannot open the workspace {label}"))?;
    ensure!(real.is_dir(), "the workspace {label} is not a folder");
    ensure!(real.to_str().is_some(), "the path of the workspace {label} is not UTF-8");

    match Homes::find()?.too_wide(&real) {
        Some(what) => Err(anyhow!("{} cannot be a workspace: it {what}", real.display()))
            .hint("give --workspace the one project folder that the sandbox may see"),
        None => Ok(real),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_judged_by_where_it_leads() {
        let scratch = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/", scratch.path().join("link")).unwrap();
        let error = check(&scratch.path().join("link")).unwrap_err();
        assert_eq!(error.to_string(), "/ cannot be a workspace: it is the whole machine");
    }
}
