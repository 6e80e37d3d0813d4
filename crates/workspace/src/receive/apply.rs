//! Carries out a plan on the host. A write that fails is reported, and stops only what could lose
//! its content.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};

use super::backup::Backup;
use super::plan::ApplyPlan;
use super::step::{ApplyStep, ApplySteps};
use crate::changes::Changes;
use crate::store::RecordKind;
use crate::tree::baseline::{Baseline, Content, TransferSide};
use crate::tree::buffer::FileBuffer;
use crate::tree::folder::{FileAttributes, HostFolder};
use crate::tree::listing::{Stamp, parents};
use crate::tree::times::{self, ArrivingFile};

pub(crate) fn apply(
    mut plan: ApplyPlan,
    folder: &HostFolder,
    baseline: &mut Baseline,
    backup: Backup,
) -> Changes {
    arrange_times(&mut plan, backup);
    let ApplyPlan {
        mut steps,
        touches,
        mut unapplied,
        buffer,
        problems: mut changes,
        mut left_behind,
    } = plan;
    let (dir, unsaved_steps) = backup.before(&mut steps, folder);
    for (path, step, error) in unsaved_steps {
        left_behind.add_failed(&path, step.stamp);
        record(&path, &step, Err(error), baseline, &mut changes);
    }
    let scratch = dir.and_then(|dir| File::open(dir.path).ok());
    let writer =
        StepWriter { folder, buffer: &buffer, scratch, is_undo: backup.kind == RecordKind::Undo };
    for mut round in rounds(steps) {
        left_behind.hold_back(&mut round, baseline, &mut changes);
        // Children are removed before their folders, and created after them.
        let cleared = round.iter().rev().map(|(path, step)| clear(path, step, folder));
        let cleared: Vec<_> = cleared.collect();
        for ((path, step), cleared) in round.iter().zip(cleared.into_iter().rev()) {
            let outcome = cleared.and_then(|()| writer.create(path, step));
            match outcome {
                Ok(()) if step.is_withdrawal => {}
                Ok(()) => drop(unapplied.remove(path)),
                Err(_) => left_behind.add_failed(path, step.stamp),
            }
            record(path, step, outcome, baseline, &mut changes);
        }
    }
    for (path, stamp, modified) in touches {
        if folder.touch(&path, stamp, modified).is_ok() {
            baseline.mark_seen(TransferSide::Host, &path, Some(Stamp::unsure(modified)));
        }
    }
    backup.after(unapplied, &buffer, &mut changes);
    changes
}

struct StepWriter<'a> {
    folder: &'a HostFolder,
    buffer: &'a FileBuffer,
    scratch: Option<File>,
    is_undo: bool,
}

impl StepWriter<'_> {
    fn create(&self, path: &str, step: &ApplyStep) -> io::Result<()> {
        match &step.new {
            None | Some(Content::Disputed) => Ok(()),
            Some(Content::Folder) => self.folder.make_folder(path, step.mode),
            Some(Content::Link(target)) => self.folder.make_link(path, target),
            Some(Content::File { .. }) => {
                let replaced =
                    step.old.as_ref().filter(|_| is_rewrite(step)).map(|(_, stamp)| *stamp);
                let attributes = FileAttributes {
                    mode: step.mode,
                    is_restored: self.is_undo,
                    modified: step.modified,
                };
                self.folder.write(
                    path,
                    step.read(path, self.buffer)?,
                    attributes,
                    replaced,
                    self.scratch.as_ref(),
                )
            }
        }
    }
}

fn arrange_times(plan: &mut ApplyPlan, backup: Backup) {
    let files = plan.steps.values_mut().filter(|it| matches!(it.new, Some(Content::File { .. })));
    let written =
        files.map(|it| ArrivingFile { replaces: it.old.is_some(), modified: &mut it.modified });
    let touched =
        plan.touches.iter_mut().map(|(.., modified)| ArrivingFile { modified, replaces: false });
    times::arrange(written.chain(touched).collect(), |enough| {
        times::built_on_host(backup.root, enough)
    });
}

/// Orders the steps so that a moved file's old copy outlives the write of its new one: first writes
/// that destroy no such copy, then the other writes with what is in their way, then deletions.
fn rounds(steps: ApplySteps) -> [ApplySteps; 3] {
    // A disk may ignore case.
    let paths = |has: fn(&ApplyStep) -> bool| -> HashSet<_> {
        steps.iter().filter(|(_, step)| has(step)).map(|(path, _)| path.to_lowercase()).collect()
    };
    let (taken, made) = (paths(|step| step.old.is_some()), paths(|step| step.new.is_some()));
    let arriving: HashSet<_> = steps.values().filter_map(|step| step.new.clone()).collect();
    let mut rounds: [ApplySteps; 3] = Default::default();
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

fn clear(path: &str, step: &ApplyStep, folder: &HostFolder) -> io::Result<()> {
    match &step.old {
        Some((_, stamp)) if !is_rewrite(step) => folder.remove(path, Some(*stamp)),
        _ => Ok(()),
    }
}

fn record(
    path: &str,
    step: &ApplyStep,
    outcome: io::Result<()>,
    baseline: &mut Baseline,
    changes: &mut Changes,
) {
    match outcome {
        Ok(()) => {
            step.report(path, changes);
            baseline.agree(path, step.new.clone());
            baseline.mark_seen(TransferSide::Sandbox, path, step.stamp);
            baseline.mark_seen(
                TransferSide::Host,
                path,
                step.new.as_ref().map(|_| Stamp::unsure(step.modified)),
            );
        }
        Err(error) if is_conflict(&error) => drop(changes.conflicts.insert(path.to_owned())),
        Err(error) => changes.refused_by_host(path, &error),
    }
}

/// One file takes another's place in a single rename.
fn is_rewrite(step: &ApplyStep) -> bool {
    matches!(step.files_or_links(), [Some(Content::File { .. }), Some(Content::File { .. })])
}

/// The host changed after the plan was made.
fn is_conflict(error: &io::Error) -> bool {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory, NotFound};
    matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotADirectory | NotFound)
}
