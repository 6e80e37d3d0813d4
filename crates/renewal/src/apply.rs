//! Changes the volume. New files are copied first, so a full disk stops it before any step.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::{Job, Name, Report};

/// In the volume, while a job runs. One that was killed leaves it for the next to remove.
pub(crate) const STAGING: &str = ".paddock-renewal";
/// With a number, the folder for what one job sets aside.
pub(crate) const ASIDE: &str = ".paddock-replaced-";

pub(crate) struct MergeStep {
    pub(crate) name: Name,
    pub(crate) action: Action,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// The source's file with this mode, or its link.
    Put(Option<u32>),
    MakeFolder(u32),
    SetMode(u32),
    Remove,
    RemoveFolder,
    SetAside,
}

pub(crate) fn all(job: &Job, steps: &[MergeStep], report: &mut Report) -> Result<()> {
    let mut work = Work::stage(job, steps, report)?;
    steps.iter().enumerate().try_for_each(|(index, step)| work.take(index, step))?;
    work.finish()
}

pub(crate) struct Work<'a> {
    job: &'a Job,
    report: &'a mut Report,
    staging: PathBuf,
    aside: PathBuf,
    /// No later step touches these or anything below them.
    refused: BTreeSet<PathBuf>,
}

impl<'a> Work<'a> {
    pub(crate) fn stage(job: &'a Job, steps: &[MergeStep], report: &'a mut Report) -> Result<Self> {
        let staging = job.volume.join(STAGING);
        let number = asides(job)?.last().map_or(1, |last| last.saturating_add(1));
        let aside = job.volume.join(format!("{ASIDE}{number}"));
        let mut work = Self { job, report, staging, aside, refused: BTreeSet::new() };
        let staged = work.copy_all(steps);
        if staged.is_err() {
            // The first error is the one to report, and the next job removes whatever stays.
            let _freed = work.clear();
        }
        staged.map(|()| work)
    }

    pub(crate) fn take(&mut self, index: usize, step: &MergeStep) -> Result<()> {
        let name = step.name.path();
        if name.ancestors().any(|path| self.refused.contains(path)) {
            return Ok(());
        }
        let path = self.job.volume.join(name);
        let done = in_folder_of(&path, || match step.action {
            Action::Put(_) => fs::rename(self.staging.join(index.to_string()), &path),
            Action::MakeFolder(mode) => fs::create_dir(&path).and_then(|()| set_mode(&path, mode)),
            Action::SetMode(mode) => set_mode(&path, mode),
            Action::Remove => fs::remove_file(&path),
            Action::RemoveFolder => fs::remove_dir(&path),
            Action::SetAside => self.set_aside(name),
        });
        match step.action {
            _ if done.is_err() => {}
            Action::Put(_) => self.report.renewed += 1,
            Action::Remove => self.report.removed.push(step.name.clone()),
            Action::SetAside => self.report.set_aside.push(step.name.clone()),
            _ => {}
        }
        self.judge(&step.name, done)
    }

    fn finish(self) -> Result<()> {
        self.clear().context("cannot remove the copies")?;
        for number in asides(self.job)? {
            self.report.asides.push(Name::new(format!("{ASIDE}{number}"))?);
        }
        self.sync()
    }

    fn copy_all(&mut self, steps: &[MergeStep]) -> Result<()> {
        let made = || in_folder_of(&self.staging, || fs::create_dir(&self.staging));
        self.clear().and_then(|()| made()).context("cannot write to the volume")?;
        // Caches such as Python's go by times, and an image's may be fixed.
        let now = SystemTime::now();
        for (index, step) in steps.iter().enumerate() {
            let Action::Put(mode) = step.action else { continue };
            let from = self.job.source.join(step.name.path());
            let copied = copy(&from, &self.staging.join(index.to_string()), mode, now);
            self.judge(&step.name, copied)?;
        }
        // After a power cut, a file that had its name and not its content would pass for the app's.
        self.sync()
    }

    fn set_aside(&self, name: &Path) -> io::Result<()> {
        let to = self.aside.join(name);
        in_folder_of(&self.aside, || fs::create_dir_all(to.parent().unwrap_or(&self.aside)))?;
        fs::rename(self.job.volume.join(name), to)
    }

    /// A path that is another user's is reported, and any other failure ends the job.
    fn judge(&mut self, name: &Name, outcome: io::Result<()>) -> Result<()> {
        use ErrorKind::{DirectoryNotEmpty, PermissionDenied};
        match outcome {
            Err(error) if matches!(error.kind(), PermissionDenied | DirectoryNotEmpty) => {
                self.refused.insert(name.path().to_owned());
                self.report.refused.push(name.clone());
                Ok(())
            }
            other => other.with_context(|| format!("cannot renew {:?}", name.path())),
        }
    }

    fn clear(&self) -> io::Result<()> {
        match in_folder_of(&self.staging, || fs::remove_dir_all(&self.staging)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn sync(&self) -> Result<()> {
        rustix::fs::syncfs(File::open(&self.job.volume)?).context("cannot write to the disk")
    }
}

fn copy(from: &Path, to: &Path, mode: Option<u32>, time: SystemTime) -> io::Result<()> {
    let Some(mode) = mode else { return symlink(fs::read_link(from)?, to) };
    let mut file = File::create_new(to)?;
    io::copy(&mut File::open(from)?, &mut file)?;
    file.set_modified(time)?;
    set_mode(to, mode)
}

/// Opens a read-only folder for as long as `change` takes.
fn in_folder_of(path: &Path, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mode = fs::metadata(folder)?.mode();
    if mode & 0o700 == 0o700 {
        return change();
    }
    set_mode(folder, mode | 0o700)?;
    change().and(set_mode(folder, mode))
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn asides(job: &Job) -> io::Result<BTreeSet<u64>> {
    let mut numbers = BTreeSet::new();
    for entry in job.volume.read_dir()? {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|it| it.strip_prefix(ASIDE)?.parse::<u64>().ok()));
    }
    Ok(numbers)
}
