//! Who the user is to git.

use std::path::Path;

use anyhow::{Context, Result};

use super::Repository;
use super::config::Config;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct GitIdentity {
    pub name: Option<String>,
    pub email: Option<String>,
}

/// The `user.name` and `user.email` that the host's git would use in `folder`.
pub fn git_identity(folder: &Path) -> Result<GitIdentity> {
    let real =
        folder.canonicalize().with_context(|| format!("cannot read {}", folder.display()))?;
    let repository = real.ancestors().find_map(Repository::at);
    let config = repository.map_or_else(|| Config::read("".as_ref(), &[]), |it| it.config);
    let value = |key| config.get(key).filter(|it| !it.is_empty()).map(String::from);
    Ok(GitIdentity { name: value("user.name"), email: value("user.email") })
}
