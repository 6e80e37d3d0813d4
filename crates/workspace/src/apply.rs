//! Carries out a plan on the host. A write that fails is reported, and stops only what could lose
//! its content.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};

use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::folder::{Attributes, Folder};
use super::listing::{Stamp, parents};
use super::plan::Plan;
use super::saving::Saving;
use super::spool::Spool;
use super::step::{Step, Steps};
use super::store::Occasion;
use super::times::{self, Arrival};

pub(super) fn apply(
    mut plan: Plan,
    folder: &Folder,
    baseline: &mut Baseline,
    saving: Saving,
) -> Changes {
    arrange_times(&mut plan, saving);
    let Plan { mut steps, touches, mut unapplied, spool, problems: mut changes, mut losses } = plan;
    let (shelf, unsafe_steps) = saving.before(&mut steps, folder);
    for (path, step, error) in unsafe_steps {
        losses.by_accident(&path, step.stamp);
        record(&path, &step, Err(error), baseline, &mut changes);
    }
    let aside = shelf.and_then(|shelf| File::open(shelf.path).ok());
    let writer =
        Writer { folder, spool: &spool, aside, is_undo: saving.occasion == Occasion::Undo };
    for mut round in rounds(steps) {
        losses.hold_back(&mut round, baseline, &mut changes);
        // Children go before their folders, and come after them.
        let cleared = round.iter().rev().map(|(path, step)| clear(path, step, folder));
        let cleared: Vec<_> = cleared.collect();
        for ((path, step), cleared) in round.iter().zip(cleared.into_iter().rev()) {
            let outcome = cleared.and_then(|()| writer.create(path, step));
            match outcome {
                Ok(()) => drop(unapplied.remove(path)),
                Err(_) => losses.by_accident(path, step.stamp),
            }
            record(path, step, outcome, baseline, &mut changes);
        }
    }
    for (path, stamp, modified) in touches {
        if folder.touch(&path, stamp, modified).is_ok() {
            baseline.settle(Side::Host, &path, Some(Stamp::unsure(modified)));
        }
    }
    saving.after(unapplied, &spool, &mut changes);
    changes
}

struct Writer<'a> {
    folder: &'a Folder,
    spool: &'a Spool,
    aside: Option<File>,
    is_undo: bool,
}

impl Writer<'_> {
    fn create(&self, path: &str, step: &Step) -> io::Result<()> {
        match &step.new {
            None | Some(Content::Disputed) => Ok(()),
            Some(Content::Folder) => self.folder.make_folder(path, step.mode),
            Some(Content::Link(target)) => self.folder.make_link(path, target),
            Some(Content::File { .. }) => {
                let replaced =
                    step.old.as_ref().filter(|_| is_rewrite(step)).map(|(_, stamp)| *stamp);
                let attributes = Attributes {
                    mode: step.mode,
                    is_restored: self.is_undo,
                    modified: step.modified,
                };
                self.folder.write(
                    path,
                    self.spool.read(path)?,
                    attributes,
                    replaced,
                    self.aside.as_ref(),
                )
            }
        }
    }
}

fn arrange_times(plan: &mut Plan, saving: Saving) {
    let files = plan.steps.values_mut().filter(|it| matches!(it.new, Some(Content::File { .. })));
    let written =
        files.map(|it| Arrival { replaces: it.old.is_some(), modified: &mut it.modified });
    let touched =
        plan.touches.iter_mut().map(|(.., modified)| Arrival { modified, replaces: false });
    times::arrange(written.chain(touched).collect(), |enough| {
        times::built_on_host(saving.root, enough)
    });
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
            baseline.settle(
                Side::Host,
                path,
                step.new.as_ref().map(|_| Stamp::unsure(step.modified)),
            );
        }
        Err(error) if is_conflict(&error) => drop(changes.conflicts.insert(path.to_owned())),
        Err(error) => changes.refused_by_host(path, &error),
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
