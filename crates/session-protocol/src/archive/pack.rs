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

const SECOND: i64 = 1_000_000_000;

/// What goes into an archive for a file, a link or a folder.
pub enum Treatment {
    /// Nothing, for this reason.
    Omit(&'static str),
    /// A file may get another content, and another time in Unix nanoseconds.
    Add { content: Option<Vec<u8>>, modified: Option<i64> },
}

/// Archives what the folder `root` holds, or `only` these relative paths without their children.
/// Links are stored as links, and what vanishes meanwhile is left out.
pub fn pack(root: &Path, only: Option<&[String]>, out: impl Write) -> Result<Skipped, Failure> {
    pack_with(root, only, |_| Ok(Treatment::Add { content: None, modified: None }), out)
}

/// The same, but each entry is treated as `treat` says.
pub fn pack_with(
    root: &Path,
    only: Option<&[String]>,
    treat: impl Fn(&Path) -> io::Result<Treatment>,
    mut out: impl Write,
) -> Result<Skipped, Failure> {
    fs::read_dir(root).at(root)?;
    // A builder that is dropped writes its closing zeros, which would complete a file cut short.
    let mut archive = ManuallyDrop::new(Builder::new(&mut out));
    let mut skipped = Skipped::default();
    let mut add = |name: &Path| {
        let path = root.join(name);
        match treat(&path).and_then(|treatment| append(&mut *archive, &path, name, treatment)) {
            Ok(None) => {}
            Ok(Some(reason)) => skipped.add(name, reason),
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

/// Gives the entry that follows, which has this header, the rest of its time.
pub fn append_time(
    archive: &mut Builder<impl Write>,
    header: &Header,
    nanoseconds: u32,
) -> io::Result<()> {
    let time = format!("{}.{nanoseconds:09}", header.mtime()?);
    archive.append_pax_extensions((nanoseconds > 0).then_some(("mtime", time.as_bytes())))
}

/// Returns why it was left out, if it was.
fn append(
    archive: &mut Builder<impl Write>,
    path: &Path,
    name: &Path,
    treatment: Treatment,
) -> io::Result<Option<&'static str>> {
    let (content, modified) = match treatment {
        Treatment::Omit(reason) => return Ok(Some(reason)),
        Treatment::Add { content, modified } => (content, modified),
    };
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
        let (seconds, rest) = modified
            .map_or((metadata.mtime(), metadata.mtime_nsec()), |it| (it / SECOND, it % SECOND));
        header.set_mtime(seconds.try_into().unwrap_or(0));
        header.set_size(content.as_ref().map_or(metadata.len(), |it| it.len() as u64));
        append_time(archive, &header, rest.try_into().unwrap_or(0))?;
        match content {
            Some(content) => archive.append_data(&mut header, name, &content[..])?,
            None => {
                archive.append_data(&mut header, name, ExactReader(file.take(metadata.len())))?
            }
        }
    } else {
        return Ok(Some("not a file, folder or link"));
    }
    Ok(None)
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
struct ExactReader(io::Take<File>);

impl Read for ExactReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 => Err(io::Error::other("it shrank while it was read")),
            length => Ok(length),
        }
    }
}
