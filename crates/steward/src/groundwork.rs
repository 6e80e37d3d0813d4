//! The pod's first container.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::io::Errno;
use wire::layout::PADDOCK_UID;
use wire::pod::{Folder, Groundwork, LIFELINE, LINKED, Way};

use crate::seal;

const MOST_ACCOUNT_BYTES: u64 = 16 << 20;

/// It may be done twice. No app of the pod runs, so none can move what it looks at.
pub fn lay(work: &Groundwork) -> Result<()> {
    seal::apply()?;
    for folder in &work.folders {
        hand_over(folder).with_context(|| format!("cannot prepare {}", folder.path))?;
    }
    for (path, text) in &work.files {
        fs::write(path, text)?;
        fs::set_permissions(path, Permissions::from_mode(0o644))?;
    }
    match mknodat(CWD, LIFELINE, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0) {
        Ok(()) | Err(Errno::EXIST) => chown(LIFELINE, Some(PADDOCK_UID), None)?,
        Err(error) => return Err(error).context(LIFELINE),
    }
    refuse_links(&work.ways)?;
    work.account_folders.iter().try_for_each(|folder| mend_accounts(folder.as_ref()))
}

pub(crate) fn refuse_links(ways: &[Way]) -> Result<()> {
    for way in ways {
        ensure!(!is_linked(way)?, "the way to {} {LINKED}", way.mount);
    }
    Ok(())
}

/// Prints the mounts whose way holds a link, as JSON.
pub(crate) fn print_linked(ways: &[Way], mut output: impl Write) -> Result<()> {
    let mut linked = Vec::new();
    for way in ways {
        linked.extend(is_linked(way)?.then_some(&way.mount));
    }
    serde_json::to_writer(&mut output, &linked)?;
    Ok(output.flush()?)
}

fn hand_over(Folder { path, owner: (uid, gid), mode, inner }: &Folder) -> Result<()> {
    fs::create_dir_all(path)?;
    // The merge or the fill of a killed start may still be at work in it.
    let _has_no_locks = fs::File::open(path)?.lock();
    if fs::metadata(path)?.uid() == 0 {
        // An imported one may hold links.
        let is_new = fs::read_dir(path)?.next().is_none();
        for below in inner.iter().filter(|_| is_new).map(Path::new) {
            fs::create_dir_all(Path::new(path).join(below))?;
            for folder in below.ancestors().filter(|it| it.parent().is_some()) {
                chown(Path::new(path).join(folder), Some(*uid), Some(*gid))?;
            }
        }
        fs::set_permissions(path, Permissions::from_mode(*mode))?;
        chown(path, Some(*uid), Some(*gid))?;
    }
    Ok(())
}

/// A runtime follows links when it mounts, which could put the app's files in the supervisor's place.
fn is_linked(way: &Way) -> Result<bool> {
    let mut walked = Path::new(&way.volume).to_owned();
    for part in Path::new(&way.below) {
        walked.push(part);
        match fs::symlink_metadata(&walked) {
            Ok(found) if found.is_dir() => {}
            Ok(found) => return Ok(found.is_symlink()),
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            Err(error) => return Err(error).context(format!("cannot look for {}", way.mount)),
        }
    }
    Ok(false)
}

/// Puts an empty file in place of either that is no plain one.
fn mend_accounts(folder: &Path) -> Result<()> {
    for path in ["passwd", "group"].map(|name| folder.join(name)) {
        let Ok(found) = fs::symlink_metadata(&path) else { continue };
        if !found.is_file() || found.len() > MOST_ACCOUNT_BYTES {
            if found.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) }?;
            fs::write(&path, "")?;
            chown(&path, Some(found.uid()), Some(found.gid()))?;
        }
    }
    Ok(())
}
