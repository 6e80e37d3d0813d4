//! Carries out a plan on the host. A step that fails is reported and does not stop the others.

use std::collections::HashMap;
use std::io::{self, ErrorKind};

use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::folder::Folder;
use super::incoming::{Plan, Step};
use super::spool::Spool;

pub(super) fn apply(plan: Plan, folder: &Folder, baseline: &mut Baseline) -> Changes {
    let Plan { steps, spool, problems: mut changes } = plan;
    // Children go before their folders, and come after them.
    let mut cleared: HashMap<_, _> = (steps.iter().rev())
        .filter(|(_, step)| !is_rewrite(step))
        .filter_map(|(path, step)| Some((path, folder.remove(path, Some(step.old.as_ref()?.1)))))
        .collect();
    for (path, step) in &steps {
        match cleared
            .remove(path)
            .unwrap_or(Ok(()))
            .and_then(|()| create(path, step, folder, &spool))
        {
            Ok(()) => {
                step.report(path, &mut changes);
                baseline.agree(path, step.new.clone());
                baseline.settle(Side::Sandbox, path, step.stamp);
            }
            Err(error) if is_conflict(&error) => drop(changes.conflicts.insert(path.clone())),
            Err(error) => changes.fail(path, &error),
        }
    }
    changes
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
