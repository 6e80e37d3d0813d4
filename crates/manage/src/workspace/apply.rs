//! Carries out a plan on the host. A write that fails is reported, and stops only what could lose
//! its content.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::folder::Folder;
use super::incoming::{Plan, Step, Steps};
use super::listing::parents;
use super::spool::Spool;

pub(super) fn apply(plan: Plan, folder: &Folder, baseline: &mut Baseline) -> Changes {
    let Plan { steps, spool, problems: mut changes, mut losses } = plan;
    for mut round in rounds(steps) {
        losses.hold_back(&mut round, baseline, &mut changes);
        // Children go before their folders, and come after them.
        let cleared = round.iter().rev().map(|(path, step)| clear(path, step, folder));
        let cleared: Vec<_> = cleared.collect();
        for ((path, step), cleared) in round.iter().zip(cleared.into_iter().rev()) {
            let outcome = cleared.and_then(|()| create(path, step, folder, &spool));
            if outcome.is_err() {
                losses.by_accident(path, step.stamp);
            }
            record(path, step, outcome, baseline, &mut changes);
        }
    }
    changes
}

/// First what cannot lose a moved file, then the other writes and what is in their way, then deletions.
fn rounds(steps: Steps) -> [Steps; 3] {
    // A disk may ignore case.
    let paths = |has: fn(&Step) -> bool| -> HashSet<_> {
        steps.iter().filter(|(_, step)| has(step)).map(|(path, _)| path.to_lowercase()).collect()
    };
    let (taken, made) = (paths(|step| step.old.is_some()), paths(|step| step.new.is_some()));
    let arriving: HashSet<_> = steps.values().filter_map(|step| step.new.clone()).collect();
    let mut rounds: [Steps; 3] = Default::default();
    for (path, step) in steps {
        let folded = path.to_lowercase();
        let lies_in = |set: &HashSet<String>| {
            parents(&folded).chain([folded.as_str()]).any(|part| set.contains(part))
        };
        let was_moved = step.old.as_ref().is_some_and(|(old, _)| arriving.contains(old));
        let is_safe = !lies_in(&taken) || is_rewrite(&step) && !was_moved;
        let round = match (is_safe, lies_in(&made)) {
            (true, _) => 0,
            (false, true) => 1,
            (false, false) => 2,
        };
        rounds[round].insert(path, step);
    }
    rounds
}

fn clear(path: &str, step: &Step, folder: &Folder) -> io::Result<()> {
    match &step.old {
        Some((_, stamp)) if !is_rewrite(step) => folder.remove(path, Some(*stamp)),
        _ => Ok(()),
    }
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
