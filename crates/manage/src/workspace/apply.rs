//! Carries out a plan on the host. A write that fails is reported, and stops only the deletions.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::folder::Folder;
use super::incoming::{Plan, Step};
use super::listing::parents;
use super::spool::Spool;

pub(super) fn apply(plan: Plan, folder: &Folder, baseline: &mut Baseline) -> Changes {
    let Plan { steps, spool, problems: mut changes } = plan;
    let made = steps.iter().filter(|(_, step)| step.new.is_some());
    let made: HashSet<_> = made.map(|(path, _)| path.to_lowercase()).collect();
    let is_in_the_way =
        |path| parents(path).chain([path]).any(|it| made.contains(&it.to_lowercase()));
    let (writes, deletions): (Vec<_>, Vec<_>) =
        steps.iter().partition(|(path, _)| is_in_the_way(path));
    let remove = |path: &str, step: &Step| match &step.old {
        Some((_, stamp)) if !is_rewrite(step) => folder.remove(path, Some(*stamp)),
        _ => Ok(()),
    };

    // Children go before their folders, and come after them.
    let cleared: Vec<_> = writes.iter().rev().map(|(path, step)| remove(path, step)).collect();
    let mut unwritten = None;
    for ((path, step), cleared) in writes.into_iter().zip(cleared.into_iter().rev()) {
        let outcome = cleared.and_then(|()| create(path, step, folder, &spool));
        unwritten = unwritten.or(outcome.is_err().then_some(path));
        record(path, step, outcome, baseline, &mut changes);
    }
    for (path, step) in deletions.into_iter().rev() {
        match unwritten {
            None => record(path, step, remove(path, step), baseline, &mut changes),
            Some(heir) => step.hold_back(path, heir, &mut changes),
        }
    }
    changes
}

fn record(
    path: &str,
    step: &Step,
    outcome: io::Result<()>,
    baseline: &mut Baseline,
    changes: &mut Changes,
) {
    match outcome {
        Ok(()) => {
            step.report(path, changes);
            baseline.agree(path, step.new.clone());
            baseline.settle(Side::Sandbox, path, step.stamp);
        }
        Err(error) if is_conflict(&error) => drop(changes.conflicts.insert(path.to_owned())),
        Err(error) => changes.refused_by_host(path, &error),
    }
}

fn create(path: &str, step: &Step, folder: &Folder, spool: &Spool) -> io::Result<()> {
    match &step.new {
        None | Some(Content::Disputed) => Ok(()),
        Some(Content::Folder) => folder.make_folder(path, step.mode),
        Some(Content::Link(target)) => folder.make_link(path, target),
        Some(Content::File { .. }) => {
            let replaced = step.old.as_ref().filter(|_| is_rewrite(step)).map(|(_, stamp)| *stamp);
            folder.write(path, spool.read(path)?, step.mode, replaced)
        }
    }
}

/// One file takes another's place in a single rename.
fn is_rewrite(step: &Step) -> bool {
    matches!(step.leaves(), [Some(Content::File { .. }), Some(Content::File { .. })])
}

/// The host changed after the plan was made.
fn is_conflict(error: &io::Error) -> bool {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory, NotFound};
    matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotADirectory | NotFound)
}
