//! Files and folders between the host and a sandbox, placed as `cp -r` would place them.

mod download;
mod upload;

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use config::logins::SecretValues;
use report::Hint;
use session::Session;
use session_protocol::{At, EntryKind, Skipped};

use crate::Changes;
use crate::guard::withheld::Withheld;

pub async fn copy_in(session: &Session, from: &Path, to: &str) -> Result<Skipped> {
    copy_in_masking(session, from, to, SecretValues::default()).await
}

/// The values of `keys` become their placeholders.
pub async fn copy_in_masking(
    session: &Session,
    from: &Path,
    to: &str,
    keys: SecretValues,
) -> Result<Skipped> {
    let source = fs::metadata(from).at(from)?;
    let into_folder = session.stat(to).await.is_ok_and(|it| it.kind == EntryKind::Directory);
    let to = match last_name(from) {
        Some(name) if into_folder || (to.ends_with('/') && !source.is_dir()) => {
            let name = name.to_str().with_context(|| format!("{name:?} is not UTF-8"))?;
            format!("{}/{name}", to.trim_end_matches('/'))
        }
        _ => to.to_owned(),
    };
    if source.is_dir() {
        return upload::folder_in(session, from, &to, keys).await;
    }
    let (mut skipped, mode) = (Skipped::default(), Some(source.permissions().mode()));
    if source.is_file() {
        let whole = std::path::absolute(from).at(from)?;
        let withheld = Withheld::in_folder(whole.parent().unwrap_or(&whole)).with_keys(keys);
        let masked = withheld
            .masked(&whole)
            .with_context(|| format!("cannot copy {}", from.display()))
            .hint(
                "use `secrets` or `pass_env`, or to insist, `manage fs write NAME PATH < FILE`",
            )?;
        if let Some(text) = masked {
            session.write_with_mode(&to, mode, &text[..]).await?;
            skipped.add(from, "only its logins, which are taken out of this copy");
            return Ok(skipped);
        }
    }
    session.write_with_mode(&to, mode, tokio::fs::File::open(from).await.at(from)?).await?;
    Ok(skipped)
}

pub async fn copy_out(session: &Session, from: &str, to: &Path) -> Result<Skipped> {
    copy_out_unmasking(session, from, to, SecretValues::default()).await
}

/// No name that the sandbox gives decides where the copy goes. What it replaces can be undone, and
/// a line of the host's that holds one of `keys` is not replaced by its masked copy.
pub async fn copy_out_unmasking(
    session: &Session,
    from: &str,
    to: &Path,
    keys: SecretValues,
) -> Result<Skipped> {
    let source = session.stat(from).await?;
    let is_folder = source.kind == EntryKind::Directory;
    let ends_in_slash = to.as_os_str().as_bytes().ends_with(b"/");
    let to = match last_name(from.as_ref()) {
        // A folder named `~` invites `rm -r ~`, which would delete the user's home.
        Some(_) if Path::new(from) == Path::new("~") && to.is_dir() => {
            let remedy = "name a new folder, or copy `~/.` for what the home holds";
            return Err(anyhow!("the copy would be a folder named ~").hint(remedy));
        }
        Some(name) if to.is_dir() || (ends_in_slash && !is_folder) => to.join(name),
        // The user named this path, so a link here is the user's to follow.
        _ => to.canonicalize().or_else(|_| std::path::absolute(to)).at(to)?,
    };
    ensure!(!to.is_symlink(), "{} is a link, and a copy does not follow it", to.display());
    to.parent().map_or(Ok(()), fs::create_dir_all).at(&to)?;
    if !is_folder {
        ensure!(to.is_file() || !to.exists(), "{} is not a regular file", to.display());
        return outcome(download::file_out(session, from, &source, &to, keys).await?);
    }
    let is_new = !to.exists();
    if is_new {
        // It stays private until it has its own mode.
        DirBuilder::new().mode(0o700).create(&to).at(&to)?;
    }
    let changes = download::folder_out(session, from, &to, keys).await?;
    if is_new {
        fs::set_permissions(&to, Permissions::from_mode(source.mode & 0o777)).at(&to)?;
    }
    outcome(changes)
}

fn outcome(changes: Changes) -> Result<Skipped> {
    changes.ensure_applied()?;
    let mut skipped = Skipped::default();
    // The report names only the first few paths, so those held for review go first.
    let (held, others): (Vec<_>, Vec<_>) =
        changes.skipped.iter().partition(|it| changes.held.contains(&it.path));
    held.iter().chain(&others).for_each(|it| skipped.add(it.path.as_ref(), &it.reason));
    Ok(skipped)
}

/// `None` for a path such as `dir/.`, which stands for what the folder holds.
fn last_name(path: &Path) -> Option<&OsStr> {
    let text = path.as_os_str().as_bytes();
    path.file_name().filter(|_| !text.ends_with(b"/.") && !text.ends_with(b"/./"))
}
