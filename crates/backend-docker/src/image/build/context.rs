//! What a builder is sent: the files that `docker build` would send, less what the guard withholds.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::Owner;
use sha2::{Digest, Sha256};
use tarball::Archive;
use tokio::net::UnixListener;
use workspace::pack::Inclusion;
use workspace::withheld::Withheld;

use super::BuildJob;
use super::dockerignore::{Builder, Dockerignore};

/// The name under which the classic builder finds the Dockerfile that it is given.
pub(super) const DOCKERFILE: &str = ".paddock.Dockerfile";
const RULES: &str = ".dockerignore";
const SCRATCH: &str = "paddock-build-";
/// A folder without this file may be too new to be locked.
const LOCKED: &str = "locked";

/// For the classic builder, which reads the Dockerfile from the context. It hides that from `COPY`
/// only if `.dockerignore` names it, so that file gains a line, as it does with `docker build -f`.
pub(super) fn archive(job: &BuildJob<'_>, recipe: &str) -> Result<File> {
    let folder = &job.build.context;
    let rules = Dockerignore::for_build(folder, &job.dockerfile, Builder::Classic)?;
    let is_ours = |path: &Path| [RULES, DOCKERFILE].iter().any(|ours| path == Path::new(ours));
    let mut archive =
        pack(job, |path| if is_ours(path) { Inclusion::Exclude } else { rules.choose(path) })?;

    let own = folder.join(RULES);
    let is_sent = rules.choose(RULES.as_ref()) == Inclusion::Include
        && own.symlink_metadata().is_ok_and(|found| found.is_file())
        && Withheld::new(job.spec, folder).refuse(&own).is_ok();
    let mut text = if is_sent { fs::read(own)? } else { RULES.into() };
    text.extend(format!("\n{DOCKERFILE}\n").bytes());
    archive.file(RULES, Owner::ROOT, 0o644, &text)?;
    archive.file(DOCKERFILE, Owner::ROOT, 0o644, recipe.as_bytes())?;
    archive.into_file()
}

fn pack(job: &BuildJob<'_>, choose: impl Fn(&Path) -> Inclusion) -> Result<Archive> {
    let mut archive = Archive::new()?;
    workspace::pack::pack(
        &mut archive,
        &job.build.context,
        Path::new(""),
        Owner::ROOT,
        job.spec,
        choose,
    )?;
    Ok(archive)
}

/// A private folder for what the Docker client reads and writes. It is locked while in use, so that one which a killed
/// command left can be told.
pub(super) struct Scratch {
    folder: tempfile::TempDir,
    held: File,
}

impl Scratch {
    pub(super) fn new() -> Result<Self> {
        remove_abandoned_contexts();
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(SCRATCH).permissions(private).tempdir()?;
        let held = File::open(folder.path())?;
        held.lock()?;
        File::create(folder.path().join(LOCKED))?;
        Ok(Self { folder, held })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// By way of the descriptor, since a socket's path is too short for a long TMPDIR.
    pub(super) fn listen(&self, name: &str) -> Result<UnixListener> {
        Ok(UnixListener::bind(host::linux::path_of(&self.held).join(name))?)
    }

    /// Returns the context's name in here. BuildKit keeps a copy of each context by that name, and
    /// takes a file of the same size and time for unchanged. So the name is the content's hash.
    pub(super) fn unpack(&self, job: &BuildJob<'_>) -> Result<String> {
        let rules =
            Dockerignore::for_build(&job.build.context, &job.dockerfile, Builder::BuildKit)?;
        let (mut archive, mut hash) =
            (pack(job, |it| rules.choose(it))?.into_file()?, Sha256::new());
        io::copy(&mut archive, &mut hash)?;
        archive.rewind()?;
        let name = format!("{:x}", hash.finalize());
        let unpacked = tar::Archive::new(BufReader::new(archive)).unpack(self.path().join(&name));
        unpacked.context("cannot copy the build's context")?;
        // It takes the place of the context's own, which has been applied.
        self.write("Dockerfile.dockerignore", "#\n")?;
        Ok(name)
    }
}

/// Removes each [`Scratch`] that nothing holds.
pub(crate) fn remove_abandoned_contexts() -> Vec<PathBuf> {
    let entries = fs::read_dir(tempfile::env::temp_dir()).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| {
        let me = rustix::process::geteuid().as_raw();
        entry.file_name().to_string_lossy().starts_with(SCRATCH)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == me)
    });
    let remove = |path: &PathBuf| {
        path.join(LOCKED).exists()
            && File::open(path).is_ok_and(|folder| folder.try_lock().is_ok())
            && fs::remove_dir_all(path).is_ok()
    };
    ours.map(|entry| entry.path()).filter(remove).collect()
}
