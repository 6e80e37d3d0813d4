//! Single files of the state volume, which no app can reach.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use wire::layout::PADDOCK_UID;

/// Each file is a line with its length, and then its content. A missing one is an empty line.
pub(crate) fn read(files: &[&str], mut output: impl Write) -> Result<()> {
    for file in files {
        match fs::read(file) {
            Ok(content) => {
                writeln!(output, "{}", content.len())?;
                output.write_all(&content)?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => writeln!(output)?,
            Err(error) => return Err(error).with_context(|| format!("cannot read {file}")),
        }
    }
    Ok(output.flush()?)
}

/// A reader, a kill or a power cut finds the old content or the new.
pub(crate) fn write(file: &Path, length: u64, input: impl Read) -> Result<()> {
    let folder = file.parent().context("it has no folder")?;
    let draft = folder.join(format!(".draft-{}", std::process::id()));
    let write = || {
        fs::create_dir_all(folder)?;
        let mut new =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        ensure!(io::copy(&mut input.take(length), &mut new)? == length, "the data is cut short");
        chown(&draft, Some(PADDOCK_UID), Some(PADDOCK_UID))?;
        new.sync_all()?;
        fs::rename(&draft, file)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
    written.with_context(|| format!("cannot write {}", file.display()))
}
