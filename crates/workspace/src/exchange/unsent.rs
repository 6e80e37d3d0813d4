//! Which of a repository's files a `push` replaces as committed, or leaves to a merge inside.

use std::collections::{BTreeSet, HashSet};

use super::places::Sides;
use super::survey::{IN_THE_MIDDLE, Survey};
use crate::host_side::GitShare;
use crate::tree::baseline::{Baseline, Content, TransferSide};
use crate::tree::listing::{TreeListing, is_within, parents};

const ON_TOP: &str = "edited on top of commits that the sandbox has yet to merge";

/// Has the host's version sent, whatever the sandbox has there.
pub(super) fn make_way(path: &str, sandbox: &TreeListing, baseline: &mut Baseline) {
    baseline.agree(path, Some(Content::Disputed));
    baseline.mark_seen(TransferSide::Sandbox, path, sandbox.stamp(path));
}

/// A file that is as the sandbox committed it can be replaced, and so can the folders around it.
pub(super) fn make_way_for_commits(survey: &Survey, sides: &Sides, baseline: &mut Baseline) {
    let (host, sandbox) = (&sides.scan.listing, &sides.sandbox);
    let files = survey.differing.iter().map(String::as_str);
    let folders: HashSet<_> = files.clone().flat_map(parents).collect();
    let gone = folders.into_iter().filter(|it| sandbox.is_folder(it) && host.get(it).is_none());
    for path in files.filter(|it| survey.is_clean_inside(it, sides)).chain(gone) {
        if sides.travels(path) {
            make_way(path, sandbox, baseline);
        }
    }
}

/// Keeps out what a merge inside will bring. Returns the edits that wait for it, each with the reason.
pub(super) fn leave_to_a_merge(
    (survey, sides): (&Survey, &Sides),
    unsent: &BTreeSet<String>,
    baseline: &Baseline,
    share: &mut GitShare,
) -> Vec<(String, &'static str)> {
    let host = &sides.scan.listing;
    let is_committed = |it: &&String| survey.is_clean_on_host(it, sides);
    survey.differing.iter().filter(is_committed).for_each(|path| share.leave_alone(path, host));
    let (mut paths, why) = match survey.is_unfinished || survey.is_unfinished_on_host(sides) {
        true => (baseline.touched(TransferSide::Host, host), IN_THE_MIDDLE),
        false => (unsent.clone(), ON_TOP),
    };
    paths.retain(|path| {
        is_within(path, &survey.place.folder)
            && !share.left_alone.contains(path)
            && sides.travels(path)
            && sides.has_host_changed(path, baseline)
    });
    paths.iter().for_each(|path| share.leave_alone(path, host));
    paths.into_iter().filter(|path| !host.is_folder(path)).map(|path| (path, why)).collect()
}
