//! The uncommitted changes of a review: those that a pull applies, and those that it leaves.

use std::collections::{HashMap, HashSet};
use std::io;

use super::{Budget, ByName, Caution, CautionKind, Diff, FileList, FileReview, Tips};
use crate::changes::Changes;
use crate::guard::Guard;
use crate::receive::diff::{git_mode, text};
use crate::receive::incoming::IncomingChanges;
use crate::receive::plan::ApplyPlan;
use crate::tree::baseline::Content;
use crate::tree::folder::HostFolder;
use crate::tree::listing::parents;

pub(crate) struct Lister {
    pub(crate) plan: ApplyPlan,
    pub(crate) folder: HostFolder,
    pub(crate) guard: Guard,
    pub(crate) holds: Holds,
}

/// Why paths stay behind, which a plan keeps only in the words of a command line.
pub(crate) struct Holds {
    reasons: HashMap<String, Vec<&'static str>>,
    barred: HashSet<String>,
}

impl Holds {
    pub(crate) fn of(IncomingChanges { held, waiting, barred, .. }: &IncomingChanges) -> Self {
        let mut reasons = HashMap::<_, Vec<_>>::new();
        let barring = barred.iter().map(|(path, (_, why))| (path, why));
        for (path, why) in barring.chain(held).chain(waiting) {
            reasons.entry(path.clone()).or_default().push(*why);
        }
        Self { reasons, barred: barred.keys().cloned().collect() }
    }
}

impl Lister {
    /// The files that would be written, and those that would not. The report has the other problems.
    pub(crate) fn list(self, budget: &mut Budget) -> ([FileList; 2], Changes) {
        let plan = &self.plan;
        let left = plan.unapplied.iter().filter(|(path, _)| !plan.steps.contains_key(*path));
        let left = left.filter(|(_, entry)| entry.has_file_or_link());
        let mut left = Vec::from_iter(left.map(|(path, _)| path.clone()));
        let written = plan.steps.iter().map(|(path, step)| (path, step.files_or_links()));
        let mut written = Vec::from_iter(written.filter(|(_, it)| *it != [None, None]));
        let more = [budget.cut(&mut written), budget.cut(&mut left)];

        let behind = left.iter().map(|path| self.left_behind(path, budget)).collect();
        let written = written.into_iter().map(|(path, versions)| {
            let step = &plan.steps[path];
            let after = || text(versions[1], || step.read(path, &plan.buffer));
            let diff = self.compare(path, versions[0], after, budget);
            let file = FileReview::new(path, versions.map(|it| it.map(version)), diff);
            FileReview {
                change: if step.is_withdrawal { "withdrawn" } else { file.change },
                ..file
            }
        });
        let lists = [(written.collect(), more[0]), (behind, more[1])];

        let (told, mut changes) = (HashSet::<_>::from_iter(left), self.plan.forecast());
        changes.skipped.retain(|it| !told.contains(&it.path));
        changes.conflicts.retain(|path| !told.contains(path));
        (lists.map(|(shown, more)| FileList::new(shown, more)), changes)
    }

    /// It is compared with what the host has now, since that is what it would replace.
    fn left_behind(&self, path: &str, budget: &mut Budget) -> FileReview {
        let (entry, found) = (&self.plan.unapplied[path], self.folder.look(path));
        let on_host = found.as_ref().ok().and_then(|found| found.as_ref()?.content.as_ref());
        let [old, new] =
            [on_host, entry.content()].map(|it| it.filter(|it| **it != Content::Folder));
        let diff = if self.holds.barred.contains(path) || found.is_err() {
            Diff::Withheld
        } else {
            self.compare(path, old, || text(new, || self.plan.buffer.read(path)), budget)
        };
        let caution = self.caution(path);
        // A folder's name would also bring what is held in it. A conflict, or a file in the way of
        // its folder, would keep it from coming alone.
        let is_offered = caution.kind == CautionKind::Held
            && matches!(diff, Diff::Lines { .. })
            && [old, new] == [on_host, entry.content()]
            && on_host == entry.instead.as_ref()
            && !parents(path).filter_map(|it| self.plan.steps.get(it)).any(|it| it.old.is_some());
        let digest = || Tips::of([]).digest(vec![(path, [old, new])]);
        FileReview {
            caution: Some(caution),
            by_name: is_offered.then(|| ByName { path: path.to_owned(), digest: digest() }),
            ..FileReview::new(path, [old, new].map(|it| it.map(version)), diff)
        }
    }

    fn caution(&self, path: &str) -> Caution {
        let problems = &self.plan.problems;
        let reasons = self.holds.reasons.get(path).map(|all| all.join("; "));
        if problems.conflicts.contains(path) {
            Caution::new(CautionKind::Conflict, "also changed on the host, whose version stays")
        } else if problems.held.contains(path) {
            Caution::new(CautionKind::Held, &reasons.unwrap_or_default())
        } else {
            let skipped = problems.skipped.iter().find(|it| it.path == path);
            let reason = skipped.map(|it| it.reason.clone()).or(reasons);
            Caution::new(CautionKind::Skipped, &reason.unwrap_or_default())
        }
    }

    fn compare(
        &self,
        path: &str,
        old: Option<&Content>,
        after: impl FnOnce() -> io::Result<Option<String>>,
        budget: &mut Budget,
    ) -> Diff {
        if budget.is_spent() {
            return Diff::TooLong;
        }
        // A login that is kept from the sandbox is for nobody's screen.
        if self.guard.concealed(&self.folder, path).is_some() {
            return Diff::Withheld;
        }
        match (text(old, || Ok(self.folder.read(path)?.0)), after()) {
            (Ok(before), Ok(after)) => budget.diff([before.as_deref(), after.as_deref()]),
            _ => Diff::Withheld,
        }
    }
}

fn version(content: &Content) -> (&str, &str) {
    (git_mode(content), if let Content::File { sha256, .. } = content { sha256 } else { "" })
}
