//! Files and folders between the host and a sandbox, placed as `cp -r` would place them.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufReader, BufWriter, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use session_protocol::archive::{self, Destination};
use session_protocol::{At, CHUNK, EntryKind, Skipped, Staged};
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use crate::error::Hint;
use crate::pipe;
use crate::secret_files::{WHY_WITHHELD, Withheld, is_env_file};
use crate::session::Session;

const PIPE: usize = 4 * CHUNK;

pub(crate) async fn copy_in(session: &Session, from: &Path, to: &str) -> Result<Skipped> {
    let source = fs::metadata(from).at(from)?;
    let into_folder = session.stat(to).await.is_ok_and(|it| it.kind == EntryKind::Directory);
    let to = match last_name(from) {
        Some(name) if into_folder || (to.ends_with('/') && !source.is_dir()) => {
            let name = name.to_str().with_context(|| format!("{name:?} is not UTF-8"))?;
            format!("{}/{name}", to.trim_end_matches('/'))
        }
        _ => to.to_owned(),
    };
    if !source.is_dir() {
        if source.is_file() {
            (Withheld::in_folder(from.parent().unwrap_or(from)).refuse(from))
                .with_context(|| format!("cannot copy {}", from.display()))
                .hint("use `pass_env`, or to insist, `manage fs write NAME PATH < FILE`")?;
        }
        let file = tokio::fs::File::open(from).await.at(from)?;
        session.write_with_mode(&to, Some(source.permissions().mode()), file).await?;
        return Ok(Skipped::default());
    }

    let (writer, mut reader) = tokio::io::duplex(PIPE);
    let (from, mut writer) = (from.to_owned(), SyncIoBridge::new(writer));
    // The writer comes back open, so that a failed archive is cancelled and does not just end.
    let packing = spawn_blocking(move || {
        let withheld = Withheld::in_folder(&from).and_below(&from, |_| true);
        let objection = |path: &Path| {
            let file = fs::symlink_metadata(path).ok().filter(|found| !found.is_dir())?;
            (is_env_file(path) || withheld.holds(&file)).then_some(WHY_WITHHELD)
        };
        let out = BufWriter::with_capacity(CHUNK, &mut writer);
        (archive::pack_unless(&from, None, objection, out), writer)
    });
    let pack = async { Ok(packing.await?.0?) };
    Ok(tokio::try_join!(pack, session.unpack(&to, &mut reader))?.0)
}

/// No name that the sandbox gives decides where the copy goes.
pub(crate) async fn copy_out(session: &Session, from: &str, to: &Path) -> Result<Skipped> {
    let source = session.stat(from).await?;
    let is_folder = source.kind == EntryKind::Directory;
    let ends_in_slash = to.as_os_str().as_bytes().ends_with(b"/");
    let to = match last_name(from.as_ref()) {
        // Whoever tidied up with `rm -r ~` would lose their own home.
        Some(_) if Path::new(from) == Path::new("~") && to.is_dir() => {
            let remedy = "name a new folder, or copy `~/.` for what the home holds";
            return Err(anyhow!("the copy would be a folder named ~").hint(remedy));
        }
        Some(name) if to.is_dir() || (ends_in_slash && !is_folder) => to.join(name),
        // The user named this path, so a link here is the user's to follow.
        _ => to.canonicalize().or_else(|_| std::path::absolute(to)).at(to)?,
    };
    ensure!(!to.is_symlink(), "{} is a link, and a copy does not follow it", to.display());
    if is_folder {
        if to.exists() {
            return folder_out(session, from, &to).await;
        }
        // It stays private until it has its own mode.
        to.parent().map_or(Ok(()), fs::create_dir_all).at(&to)?;
        DirBuilder::new().mode(0o700).create(&to).at(&to)?;
        let skipped = folder_out(session, from, &to).await?;
        fs::set_permissions(&to, Permissions::from_mode(source.mode & 0o777)).at(&to)?;
        return Ok(skipped);
    }
    ensure!(to.is_file() || !to.exists(), "{} is not a regular file", to.display());
    let (parent, name) = to.parent().zip(to.file_name()).context("the destination has no name")?;
    let folder = fs::create_dir_all(parent).and_then(|()| File::open(parent)).at(parent)?;
    let staged = Staged::create(folder.as_fd(), 0o600).at(&to)?;
    session.read(from, &mut tokio::fs::File::from_std(staged.file.try_clone()?)).await?;
    staged.file.set_permissions(Permissions::from_mode(source.mode & 0o777)).at(&to)?;
    staged.commit(name).at(&to)?;
    Ok(Skipped::default())
}

async fn folder_out(session: &Session, from: &str, to: &Path) -> Result<Skipped> {
    let (mut writer, reader) = tokio::io::duplex(PIPE);
    let (to, reader) = (to.to_owned(), SyncIoBridge::new(reader));
    let unpacking = spawn_blocking(move || {
        let mut reader = BufReader::with_capacity(CHUNK, reader);
        let skipped = archive::unpack(&to, &mut reader, Destination::Host)?;
        // The archive's closing blocks.
        io::copy(&mut reader.take(CHUNK as u64), &mut io::sink())?;
        anyhow::Ok(skipped)
    });
    let packed = session.pack(from, None, &mut writer).await;
    drop(writer);
    let (mut skipped, here) = pipe::outcome(packed, unpacking.await?)?;
    skipped.count = skipped.count.saturating_add(here.count);
    skipped.first.extend(here.first);
    Ok(skipped)
}

/// `None` for a path such as `dir/.`, which stands for what the folder holds.
fn last_name(path: &Path) -> Option<&OsStr> {
    let text = path.as_os_str().as_bytes();
    path.file_name().filter(|_| !text.ends_with(b"/.") && !text.ends_with(b"/./"))
}
