//! Paths in a workspace, as a user names them.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use wire::layout::WORKSPACE_DIR;

use super::listing::is_within;

/// What to pull: these paths with all that they hold, or with none, everything.
#[derive(Clone, Default)]
pub(crate) struct Selection(pub(crate) Vec<String>);

impl Selection {
    pub(crate) fn new(root: &Path, paths: &[PathBuf]) -> Result<Self> {
        paths.iter().map(|path| inside(root, path)).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn covers(&self, path: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|named| is_within(path, named))
    }

    /// Whether `path` was asked for by its own name, or by that of `part`, which holds it.
    pub(crate) fn names(&self, part: &str, path: &str) -> bool {
        self.0.iter().any(|named| is_within(path, named) && is_within(named, part))
    }

    /// A mistyped path must not pass for one that has not changed.
    pub(crate) fn require(&self, exists: impl Fn(&str) -> bool) -> Result<()> {
        match self.0.iter().find(|path| !path.is_empty() && !exists(path)) {
            Some(path) => bail!("there is no {path} to pull; a path starts at the workspace's top"),
            None => Ok(()),
        }
    }
}

/// The path as a listing has it. The root is the empty path.
pub(crate) fn inside(root: &Path, path: &Path) -> Result<String> {
    let relative = path.strip_prefix(root).or(path.strip_prefix(WORKSPACE_DIR)).unwrap_or(path);
    let mut names = Vec::new();
    for component in relative.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => names.push(name.to_string_lossy()),
            _ => bail!("{} is not a path inside the workspace", path.display()),
        }
    }
    Ok(names.join("/"))
}
