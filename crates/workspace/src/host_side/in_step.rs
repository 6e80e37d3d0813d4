//! Spares the scan after a transfer has itself written a few of the host's files.

use std::collections::BTreeSet;

use super::HostSide;
use crate::guard::withheld::{FileVerdict, Withheld};
use crate::scan::ignore_rules::decides_what_travels;
use crate::tree::baseline::TransferSide;
use crate::tree::folder::HostFolder;
use crate::tree::listing::Stamp;

impl HostSide {
    /// Whether there is still nothing to send, though the baseline has changed at `paths`, and the
    /// watch may name others. If not, a [`select`](Self::select) must follow.
    pub(crate) fn is_in_step(&mut self, paths: &BTreeSet<String>) -> bool {
        let (Some(files), Ok(folder)) =
            (self.watch.take_changed_files(), HostFolder::open(&self.root))
        else {
            return false;
        };
        let withheld = self.withheld();
        let files = files.iter().map(|it| it.strip_prefix(&self.root).ok()?.to_str());
        let all = files.chain(paths.iter().map(|it| Some(it.as_str()))).collect::<BTreeSet<_>>();
        all.into_iter().all(|it| it.is_some_and(|it| self.is_as_agreed(it, &folder, &withheld)))
    }

    fn is_as_agreed(&self, path: &str, folder: &HostFolder, withheld: &Withheld) -> bool {
        if decides_what_travels(path) {
            return false;
        }
        let (real, agreed) = (self.root.join(path), self.baseline.content(path));
        let Ok(found) = real.symlink_metadata() else {
            return agreed.is_none() && matches!(folder.look(path), Ok(None));
        };
        // The time comes first, since it spares reading a file that was edited.
        let modified = self.baseline.stamp(TransferSide::Host, path).map(|it| it.1);
        agreed.is_some()
            && modified == Some(Stamp::of(&found).1)
            && matches!(folder.look(path), Ok(Some(it)) if it.content.as_ref() == agreed)
            && withheld.judge(&real, &found).is_ok_and(|it| it == FileVerdict::Pass)
    }
}
