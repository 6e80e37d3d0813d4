//! Every mount of the container, and whether a write to it really succeeds.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process;

use serde::{Deserialize, Serialize};

use crate::{read, unreadable};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenMount {
    pub path: String,
    #[serde(skip)]
    file_system: String,
    pub read_only: bool,
    /// The cap of a tmpfs, in bytes.
    pub size: Option<u64>,
    /// A place on it where the probe created a file, or opened one for writing.
    pub written: Option<String>,
}

/// Their files are the kernel's controls and terminals. They store nothing.
const NOT_STORAGE: [&str; 2] = ["proc", "devpts"];
/// How many places to try on one mount.
const SEARCH_LIMIT: usize = 5000;

pub(crate) fn look() -> io::Result<Vec<SeenMount>> {
    let mut visible = BTreeMap::new();
    for line in read("/proc/self/mountinfo")?.lines() {
        let mount = parse(line).ok_or_else(|| unreadable("/proc/self/mountinfo"))?;
        // A later mount hides an earlier one at the same path.
        visible.insert(PathBuf::from(&mount.path), mount);
    }
    let tried = visible.iter().map(|(path, mount)| {
        let is_storage = !NOT_STORAGE.contains(&mount.file_system.as_str());
        let written = is_storage.then(|| find_writable(path, |path| visible.contains_key(path)));
        SeenMount {
            written: written.flatten().map(|path| path.display().to_string()),
            ..mount.clone()
        }
    });
    Ok(tried.collect())
}

fn parse(line: &str) -> Option<SeenMount> {
    let (mount, file_system) = line.split_once(" - ")?;
    let mut fields = mount.split(' ').skip(4);
    let (path, options) = (fields.next()?, fields.next()?);
    let (kind, rest) = file_system.split_once(' ')?;
    let mut settings = rest.rsplit(' ').next()?.split(',');
    // gVisor gives bytes.
    let size = settings.find_map(|setting| setting.strip_prefix("size=")).and_then(|size| {
        let (number, shift) = size.strip_suffix('k').map_or((size, 0), |number| (number, 10));
        Some(number.parse::<u64>().ok()? << shift)
    });
    Some(SeenMount {
        path: wire::proc_table::unescape(path.as_bytes()).display().to_string(),
        file_system: kind.to_owned(),
        read_only: options.split(',').any(|option| option == "ro"),
        size: size.filter(|&bytes| bytes > 0),
        written: None,
    })
}

/// Searches downwards, since a mount whose top belongs to root may still hold a folder like /var/tmp.
fn find_writable(top: &Path, is_mount: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let mut queue = VecDeque::from([top.to_owned()]);
    for _ in 0..SEARCH_LIMIT {
        let path = queue.pop_front()?;
        match try_writing(&path).map_err(|error| error.kind()) {
            // Only a writable place can be full.
            Ok(()) | Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => return Some(path),
            Err(ErrorKind::ReadOnlyFilesystem) => return None,
            Err(_) => {}
        }
        let entries = fs::read_dir(&path).into_iter().flatten().flatten().take(SEARCH_LIMIT);
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        queue.extend(folders.map(|entry| entry.path()).filter(|path| !is_mount(path)));
    }
    None
}

fn try_writing(path: &Path) -> io::Result<()> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_file() {
        return File::options().write(true).open(path).map(drop);
    }
    if !kind.is_dir() {
        return Err(ErrorKind::Unsupported.into());
    }
    let file = path.join(format!(".paddock-verify-{}", process::id()));
    File::create_new(&file)?;
    // The app may have removed it first, and the write has succeeded either way.
    fs::remove_file(file).or(Ok(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_path_mode_and_size() {
        let line = r"9 8 0:5 / /a\040-\040b\134040 ro,nosuid shared:1 - tmpfs tmpfs rw,size=64k";
        let mount = parse(line).unwrap();
        assert_eq!(mount.path, r"/a - b\040");
        assert_eq!((mount.read_only, mount.size), (true, Some(65_536)));
        assert_eq!(mount.file_system, "tmpfs");
        let of_gvisor = parse("12 8 0:11 / /tmp rw  - tmpfs none rw,size=65536,mode=1777");
        assert_eq!(of_gvisor.unwrap().size, Some(65_536));
    }

    #[test]
    fn an_option_that_merely_ends_in_ro_is_not_read_only() {
        let mount = parse("9 8 8:1 / / rw - ext4 /dev/sda rw,errors=remount-ro").unwrap();
        assert_eq!((mount.read_only, mount.size), (false, None));
    }
}
