//! The uncommitted changes of a review: those that a pull applies, and those that it leaves.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;

use super::{Budget, ByName, Caution, CautionKind, Diff, FileList, FileReview, Work};
use crate::receive::diff::{git_mode, text};
use crate::receive::incoming::{A_LOGIN, IncomingChanges};
use crate::receive::plan::ApplyPlan;
use crate::tree::baseline::Content;
use crate::tree::folder::HostFolder;

/// What the guard found, which a plan keeps only in the words of a command line.
pub(crate) struct Holds {
    reasons: HashMap<String, Vec<&'static str>>,
    /// The host's version of these is for nobody's screen.
    secret: HashSet<String>,
}

impl Holds {
    pub(crate) fn of(incoming: &IncomingChanges) -> Self {
        let IncomingChanges { held, waiting, barred, unseen, .. } = incoming;
        let mut reasons = HashMap::<_, Vec<_>>::new();
        let barring = barred.iter().map(|(path, (_, why))| (path, why));
        for (path, why) in barring.chain(held).chain(waiting) {
            reasons.entry(path.clone()).or_default().push(*why);
        }
        let logins = held.iter().filter(|(_, why)| **why == A_LOGIN).map(|(path, _)| path);
        Self {
            reasons,
            secret: logins.chain(barred.keys()).chain(unseen.keys()).cloned().collect(),
        }
    }
}

/// Takes out of the plan's problems those that the list now tells.
pub(crate) fn list(
    plan: &mut ApplyPlan,
    folder: &HostFolder,
    holds: &Holds,
    work: &Work,
    budget: &mut Budget,
) -> FileList {
    let left = plan.unapplied.iter().filter(|(path, _)| !plan.steps.contains_key(*path));
    let left = left.filter(|(_, entry)| entry.has_file_or_link()).map(|(path, _)| path);
    let applied = plan.steps.iter().filter(|(_, step)| step.files_or_links() != [None, None]);
    let mut paths = Vec::from_iter(left.chain(applied.map(|(path, _)| path)).cloned());
    let more = budget.cut(&mut paths);

    let file = |path: &String| match plan.steps.get(path) {
        Some(step) => {
            let versions = step.files_or_links();
            let after = || text(versions[1], || step.read(path, &plan.buffer));
            let diff = compare(path, versions[0], after, folder, budget);
            let mut file = FileReview::new(path, versions.map(|it| it.map(git_mode)), diff);
            if step.is_withdrawal {
                file.change = "withdrawn";
            }
            file
        }
        None => left_behind(path, plan, folder, holds, work, budget),
    };
    let shown = paths.iter().map(file).collect();
    let told = BTreeSet::from_iter(paths.iter().filter(|path| !plan.steps.contains_key(*path)));
    plan.problems.skipped.retain(|it| !told.contains(&it.path));
    plan.problems.conflicts.retain(|path| !told.contains(path));
    FileList { shown, more }
}

/// It is compared with what the host has now, since that is what it would replace.
fn left_behind(
    path: &str,
    plan: &ApplyPlan,
    folder: &HostFolder,
    holds: &Holds,
    work: &Work,
    budget: &mut Budget,
) -> FileReview {
    let found = folder.look(path).map(|found| found.and_then(|it| it.content));
    let versions = [found.as_ref().ok().and_then(Option::as_ref), plan.unapplied[path].content()];
    let [old, new] = versions.map(|it| it.filter(|content| **content != Content::Folder));
    let diff = if holds.secret.contains(path) || found.is_err() {
        Diff::Withheld
    } else {
        compare(path, old, || text(new, || plan.buffer.read(path)), folder, budget)
    };
    let reasons = holds.reasons.get(path).map(|all| all.join("; "));
    let caution = if plan.problems.conflicts.contains(path) {
        Caution::new(CautionKind::Conflict, "also changed on the host, whose version stays")
    } else if plan.problems.held.contains(path) {
        Caution::new(CautionKind::Held, &reasons.unwrap_or_default())
    } else {
        let skipped = plan.problems.skipped.iter().find(|it| it.path == path);
        let reason = skipped.map(|it| it.reason.clone()).or(reasons);
        Caution::new(CautionKind::Skipped, &reason.unwrap_or_default())
    };
    // A folder's name would bring the held files in it too.
    let is_offered = caution.kind == CautionKind::Held
        && matches!(diff, Diff::Lines { .. })
        && versions[1] != Some(&Content::Folder);
    FileReview {
        caution: Some(caution),
        by_name: is_offered.then(|| ByName { path: path.to_owned(), digest: work.digest(path) }),
        ..FileReview::new(path, [old, new].map(|it| it.map(git_mode)), diff)
    }
}

fn compare(
    path: &str,
    old: Option<&Content>,
    after: impl FnOnce() -> io::Result<Option<String>>,
    folder: &HostFolder,
    budget: &mut Budget,
) -> Diff {
    let (Ok(before), Ok(after)) = (text(old, || Ok(folder.read(path)?.0)), after()) else {
        return Diff::Withheld;
    };
    let versions = [before.as_deref(), after.as_deref()];
    if budget.read(versions.iter().flatten().map(|it| it.len()).sum()) {
        budget.diff(versions)
    } else {
        Diff::TooLong
    }
}
