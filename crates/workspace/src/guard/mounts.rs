//! Which folders of the host may be mounted, read-only, into a sandbox.

use std::fs::{self, FileType};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use config::logins::is_env_file;
use host::Homes;
use model::spec::Spec;
use report::Hint;

use super::withheld::{FileVerdict, Withheld};

const MAX_ENTRIES: usize = 500_000;
/// A mount may be huge, and is read at each start.
const MAX_SEARCHED: u64 = 1 << 20;

/// Nothing in these can be mounted, and nor can their parents.
const SYSTEM_TREES: [&str; 8] =
    ["/boot", "/dev", "/etc", "/proc", "/run", "/sys", "/var/lib/containerd", "/var/lib/docker"];
/// These cannot be mounted whole.
const SYSTEM_FOLDERS: [&str; 8] =
    ["/bin", "/sbin", "/lib", "/usr/bin", "/usr/sbin", "/usr/lib", "/tmp", "/var/tmp"];
const REPOSITORY_MARKS: [&str; 4] = [".git", ".hg", ".jj", ".svn"];
const KEY_FOLDERS: [&str; 5] = [".aws", ".docker", ".gnupg", ".kube", ".ssh"];

/// The folder's real path, if it is fit to be shown to an app that nobody has reviewed.
pub fn check(from: &Path, spec: &Spec) -> Result<PathBuf> {
    let refusal = || format!("cannot mount {}", from.display());
    let folder = from.canonicalize().with_context(refusal)?;
    Machine::this()
        .and_then(|machine| machine.judge(&folder))
        .and_then(|()| {
            let withheld = Withheld::new(spec, &folder).searching_up_to(MAX_SEARCHED);
            judge_contents(&folder, &withheld, MAX_ENTRIES)
        })
        .with_context(refusal)
        .hint("mount a folder that holds only what the app needs, or a copy of those files")?;
    Ok(folder)
}

struct Machine {
    homes: Homes,
    mount_points: Vec<PathBuf>,
}

impl Machine {
    fn this() -> Result<Self> {
        let mount_points = host::linux::mount_points().context("cannot read the mounts")?;
        Ok(Self { homes: Homes::find()?, mount_points })
    }

    fn judge(&self, folder: &Path) -> Result<()> {
        let label = folder.display();
        ensure!(folder.is_dir(), "{label} is not a folder");
        ensure!(folder.to_str().is_some(), "the name {label} is not UTF-8");
        if let Some(what) = self.homes.too_wide(folder) {
            bail!("{label} {what}");
        }
        let mut system = SYSTEM_TREES.iter().chain(&SYSTEM_FOLDERS);
        ensure!(
            !SYSTEM_TREES.iter().any(|tree| folder.starts_with(tree))
                && !system.any(|system| Path::new(system).starts_with(folder)),
            "{label} is a system folder"
        );
        let mut private = REPOSITORY_MARKS.iter().chain(&KEY_FOLDERS);
        if let Some(name) = private.find(|name| folder.iter().any(|part| part == **name)) {
            bail!("{label} is part of {name}, which can hold credentials");
        }
        let mut below = self.mount_points.iter().filter(|point| point.starts_with(folder));
        if let Some(point) = below.find(|point| *point != folder) {
            bail!("{} is another mount, which Docker may leave writable", point.display());
        }
        Ok(())
    }
}

/// Links are not followed: in the container they lead to the container's own files.
fn judge_contents(folder: &Path, withheld: &Withheld, max_entries: usize) -> Result<()> {
    let mut pending = vec![folder.to_owned()];
    let mut seen = 0;
    while let Some(current) = pending.pop() {
        let unreadable = || format!("cannot see what {} holds", current.display());
        for entry in fs::read_dir(&current).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let (path, kind) = (entry.path(), entry.file_type().with_context(unreadable)?);
            seen += 1;
            ensure!(
                seen <= max_entries,
                "it holds more than {max_entries} files, too many to check"
            );
            ensure!(
                !REPOSITORY_MARKS.iter().any(|mark| entry.file_name() == *mark),
                "{} is the root of a repository",
                current.display()
            );
            if let Some(danger) = danger(&path, kind) {
                bail!("{} is {danger}", path.display());
            }
            if kind.is_dir() {
                pending.push(path);
                continue;
            }
            let verdict = entry.metadata().and_then(|found| withheld.judge(&path, &found));
            match verdict.with_context(|| format!("cannot read {}", path.display()))? {
                FileVerdict::Pass => {}
                FileVerdict::Withhold(why) => bail!("{} {why}", path.display()),
                FileVerdict::Masked(_) => bail!("{} holds a login", path.display()),
            }
        }
    }
    Ok(())
}

fn danger(path: &Path, kind: FileType) -> Option<&'static str> {
    if kind.is_dir() {
        return KEY_FOLDERS.iter().any(|name| path.ends_with(name)).then_some("a folder of keys");
    }
    // Being read-only does not keep an app from talking through these.
    [
        (kind.is_socket(), "a socket"),
        (kind.is_fifo(), "a named pipe"),
        (kind.is_block_device() || kind.is_char_device(), "a device"),
        (is_env_file(path), "a .env file"),
    ]
    .into_iter()
    .find_map(|(applies, danger)| applies.then_some(danger))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use tempfile::TempDir;

    use super::*;

    fn folder_with(files: &[&str]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| folder.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        folder
    }

    fn check(folder: &Path) -> Result<PathBuf> {
        super::check(folder, &Spec::instance(Vec::new()))
    }

    fn refusal(folder: impl AsRef<Path>) -> String {
        format!("{:#}", check(folder.as_ref()).unwrap_err())
    }

    #[test]
    fn an_ordinary_folder_is_given_by_its_real_path() {
        let folder = folder_with(&["real/bin/run", "real/.env.example", "real/.env/bin/python"]);
        symlink("real", folder.path().join("link")).unwrap();
        symlink("/", folder.path().join("real/root")).unwrap();
        let real = folder.path().join("real").canonicalize().unwrap();
        assert_eq!(check(&folder.path().join("link")).unwrap(), real);
    }

    #[test]
    fn the_machines_own_folders_are_refused_through_a_link_too() {
        let folder = folder_with(&["file"]);
        let home = std::env::home_dir().unwrap();
        for (index, (target, reason)) in [
            ("/", "the whole machine"),
            (home.to_str().unwrap(), "is a home folder"),
            ("/etc", "a system folder"),
            ("/proc/sys", "a system folder"),
            ("/usr/bin", "a system folder"),
            ("file", "not a folder"),
            ("missing", "No such file"),
        ]
        .into_iter()
        .enumerate()
        {
            let link = folder.path().join(index.to_string());
            symlink(target, &link).unwrap();
            assert!(refusal(&link).contains(reason), "{target}: {}", refusal(&link));
        }
    }

    #[test]
    fn what_lies_deep_inside_counts() {
        for (file, reason) in [
            (".git/HEAD", "the root of a repository"),
            ("a/worktree/.git", "worktree is the root of a repository"),
            ("a/b/.env", "a .env file"),
            (".env.production", "a .env file"),
            ("backup/.ssh/id", "a folder of keys"),
            ("a/.netrc", "holds a login"),
            ("a/id_rsa", "holds a login"),
        ] {
            assert!(refusal(folder_with(&[file])).contains(reason), "{file}");
        }
        let folder = folder_with(&["a/file"]);
        let _socket = UnixListener::bind(folder.path().join("a/s")).unwrap();
        assert!(refusal(&folder).contains("a/s is a socket"));
    }

    #[test]
    fn a_folder_of_a_repository_is_fine_unless_it_is_gits_own() {
        let repository = folder_with(&[".git/hooks/x", "skills/x"]);
        assert!(check(&repository.path().join("skills")).is_ok());
        assert!(refusal(repository.path().join(".git/hooks")).contains("part of .git"));
    }

    #[test]
    fn parents_of_homes_and_of_mounts_are_refused() {
        let folder = folder_with(&["people/ann/x", "my tools/disk/x"]);
        let path = |name| folder.path().join(name);
        let machine = Machine {
            homes: Homes::only(&path("people/ann")),
            mount_points: vec![path("my tools/disk")],
        };
        let refusal = |name| machine.judge(&path(name)).unwrap_err().to_string();
        assert!(refusal("people").contains("holds a home folder"));
        assert!(refusal("my tools").contains("another mount"));
        assert!(machine.judge(&path("my tools/disk")).is_ok());
    }

    #[test]
    fn a_folder_too_large_to_check_is_refused() {
        let folder = folder_with(&["a", "b/c"]);
        let withheld = Withheld::in_folder(folder.path());
        assert!(judge_contents(folder.path(), &withheld, 3).is_ok());
        assert!(judge_contents(folder.path(), &withheld, 2).is_err());
    }

    #[test]
    fn the_env_file_is_found_under_another_name() {
        let project = folder_with(&["config/prod.env"]);
        let env_file = project.path().join(".env.local");
        symlink("config/prod.env", &env_file).unwrap();
        let policy_files = [project.path().join("sandbox.yaml")].into();
        let read = Spec { env_file: Some(env_file), ..Spec::instance(Vec::new()) };
        for spec in [read, Spec { policy_files, ..Spec::one_off(Vec::new()) }] {
            let error = super::check(&project.path().join("config"), &spec).unwrap_err();
            assert!(format!("{error:#}").contains("prod.env holds your variables"));
        }
    }
}
