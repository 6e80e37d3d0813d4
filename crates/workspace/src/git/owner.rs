//! When root works in another user's repository, what git writes there must be that user's.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::{fs, io};

use walkdir::WalkDir;

#[derive(Clone, Copy)]
pub(super) struct OtherOwner {
    pub(super) user: u32,
    pub(super) group: u32,
    /// git then runs as that user, who could lead root elsewhere by a link. Below a folder that only
    /// root may enter, root runs it and hands over the files.
    pub(super) has_access: bool,
}

impl OtherOwner {
    pub(super) fn of(folder: &Path) -> io::Result<Option<Self>> {
        let found = fs::metadata(folder)?;
        let mut above = folder.ancestors().flat_map(fs::metadata);
        let has_access = !above.any(|it| it.uid() == 0 && it.mode() & 0o011 == 0);
        let is_other = rustix::process::geteuid().is_root() && found.uid() != 0;
        Ok(is_other.then(|| Self { user: found.uid(), group: found.gid(), has_access }))
    }

    /// Gives it what root has at and below `path`, the innermost first.
    pub(super) fn hand_over(self, path: &Path) -> io::Result<()> {
        let entries = WalkDir::new(path).follow_root_links(false).contents_first(true);
        let entries = entries.into_iter().flatten();
        let mut roots = entries.filter(|it| it.metadata().is_ok_and(|found| found.uid() == 0));
        roots.try_for_each(|entry| lchown(entry.path(), Some(self.user), Some(self.group)))
    }
}
