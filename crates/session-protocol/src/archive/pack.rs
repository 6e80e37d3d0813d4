use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use super::PERMISSIONS;
use crate::{At, Failure, Skipped};

/// Archives what the folder `root` holds, or `only` these relative paths without their children.
/// Links are stored as links, and what vanishes meanwhile is left out.
pub fn pack(root: &Path, only: Option<&[String]>, out: impl Write) -> Result<Skipped, Failure> {
    pack_unless(root, only, |_| None, out)
}

/// The same, but for the files to which `objection` gives a reason.
pub fn pack_unless(
    root: &Path,
    only: Option<&[String]>,
    objection: impl Fn(&Path) -> Option<&'static str>,
    mut out: impl Write,
) -> Result<Skipped, Failure> {
    fs::read_dir(root).at(root)?;
    // A builder that is dropped writes its closing zeros, which would complete a file cut short.
    let mut archive = ManuallyDrop::new(Builder::new(&mut out));
    let mut skipped = Skipped::default();
    let mut add = |name: &Path| {
        let path = root.join(name);
        if let Some(reason) = objection(&path) {
            skipped.add(name, reason);
            return Ok(());
        }
        match append(&mut *archive, &path, name) {
            Ok(true) => {}
            Ok(false) => skipped.add(name, "not a file, folder or link"),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).at(path),
        }
        Ok(())
    };
    if let Some(names) = only {
        names.iter().try_for_each(|name| add(name.as_ref()))?;
    } else {
        add(".".as_ref())?;
        for entry in WalkDir::new(root).min_depth(1).sort_by_file_name() {
            match entry {
                Ok(entry) => add(entry.path().strip_prefix(root).unwrap_or(entry.path()))?,
                Err(error)
                    if error.io_error().is_some_and(|it| it.kind() == ErrorKind::NotFound) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(root).to_owned();
                    return Err(error).at(path);
                }
            }
        }
    }
    ManuallyDrop::into_inner(archive).into_inner().and_then(Write::flush).at(root)?;
    Ok(skipped)
}

/// `append_link` tidies a target that fits the header, and `a//b` must stay as it is.
pub fn append_symlink(
    archive: &mut Builder<impl Write>,
    mut header: Header,
    name: &Path,
    target: &Path,
) -> io::Result<()> {
    match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
        Ok(()) => archive.append_data(&mut header, name, io::empty()),
        Err(_) => archive.append_link(&mut header, name, target),
    }
}

/// Returns whether an archive can hold this kind of thing.
fn append(archive: &mut Builder<impl Write>, path: &Path, name: &Path) -> io::Result<bool> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        archive.append_data(&mut header(EntryType::Directory, &metadata), name, io::empty())?;
    } else if metadata.is_symlink() {
        let target = fs::read_link(path)?;
        append_symlink(archive, header(EntryType::Symlink, &metadata), name, &target)?;
    } else if metadata.is_file() {
        // It may have become a link or a FIFO since the look above.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let metadata = file.metadata()?;
        let mut header = header(EntryType::Regular, &metadata);
        header.set_size(metadata.len());
        archive.append_data(&mut header, name, Whole(file.take(metadata.len())))?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn header(kind: EntryType, metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(metadata.mode() & PERMISSIONS);
    header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
    header.set_uid(metadata.uid().into());
    header.set_gid(metadata.gid().into());
    header.set_size(0);
    header
}

/// Fails where a file ends early, which the builder would pad with zeros.
struct Whole(io::Take<File>);

impl Read for Whole {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 => Err(io::Error::other("it shrank while it was read")),
            length => Ok(length),
        }
    }
}
